# DPPO, arXiv:2602.04879: the trust region bounds the change of a token's probability, and not its ratio.
defaults:
  - grpo
  - _self_

name: dppo
surrogate: masked_weight
probability_margin: 0.2
ratio_cap: 20.0
kl_coef: 0.0
aggregation: token_mean
