defaults:
  - grpo
  - _self_

name: median
advantage_function: examples/parts.py:above_median
