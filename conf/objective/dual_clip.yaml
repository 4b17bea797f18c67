# GRPO with verl's second clip: a token with A < 0 loses its gradient once ρ is above 3.
defaults:
  - grpo
  - _self_

name: dual_clip
dual_clip: 3.0
