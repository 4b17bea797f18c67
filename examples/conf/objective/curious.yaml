defaults:
  - grpo
  - _self_

name: curious
loss_function: examples/parts.py:with_entropy_bonus
needs: [entropy]
options:
  bonus: 0.01
