# CISPO, arXiv:2506.13585: the ratio is a capped weight, so no token loses its gradient. The cap is our choice.
defaults:
  - grpo
  - _self_

name: cispo
selection: mixed
max_rounds: 10
surrogate: capped_weight
ratio_cap: 5.0
kl_coef: 0.0
aggregation: token_mean
