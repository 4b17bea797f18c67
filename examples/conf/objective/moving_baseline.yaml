defaults:
  - grpo
  - _self_

name: moving_baseline
advantage_function: examples/objects.py:MovingBaseline
options:
  decay: 0.8
