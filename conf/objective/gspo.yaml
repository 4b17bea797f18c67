# GSPO, arXiv:2507.18071: one ratio for a whole completion, clipped narrowly.
defaults:
  - grpo
  - _self_

name: gspo
surrogate: sequence_ratio
clip_low: 3.0e-4
clip_high: 4.0e-4
kl_coef: 0.0
