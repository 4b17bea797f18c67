defaults:
  - grpo
  - _self_

name: soft
surrogate_function: examples/parts.py:soft_clip
options:
  width: 0.3
