name: file
path: examples/tasks.py:large_digits
