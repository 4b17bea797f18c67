# Dr. GRPO, arXiv:2503.20783: GRPO that divides by neither the std nor the length.
defaults:
  - grpo
  - _self_

name: dr_grpo
scale: none
kl_coef: 0.0
aggregation: constant
