# RLOO, arXiv:2402.14740: REINFORCE on whole completions, with the others' mean as the baseline. β is our choice.
defaults:
  - rgra
  - _self_

name: rloo
baseline: others_mean
scale: none
kl_coef: 0.05
kl_in: reward
aggregation: sequence_sum
