defaults:
  - grpo
  - _self_

name: random_tokens
token_weight_function: examples/token_weights.py:random_tokens
options:
  share: 0.2
