"""One cell over several processes.

The leader runs the cell as it would alone: it grades, holds the optimiser, and is the only one to write. It shares out
generation and the passes, and helpers keep nothing that they were not sent. So any number of them can resume a cell.
"""
