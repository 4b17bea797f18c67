benchmarks: []
temperature: 1.0
max_new_tokens: 48
files:
  large_digits: examples/tasks.py:large_digits
  nearly:
    path: examples/tasks.py:large_digits
    verifier: examples/rewards.py:within_one
