defaults:
  - grpo
  - _self_

name: uncertain_tokens
token_weight_function: examples/token_weights.py:uncertain_tokens
options:
  share: 0.2
needs: [entropy]
