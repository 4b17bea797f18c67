# Reinforce-Rej, arXiv:2504.11343: ±1 for right and wrong, on the groups that have both.
defaults:
  - grpo
  - _self_

name: reinforce_rej
selection: mixed
weight: sign
baseline: none
scale: none
kl_coef: 0.0
