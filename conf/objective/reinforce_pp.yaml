# REINFORCE++, arXiv:2501.03262: each token's return less the KL from there on, whitened over the step's tokens.
defaults:
  - grpo
  - _self_

name: reinforce_pp
baseline: batch_mean
scale: batch_std
kl_coef: 0.01
kl_in: return
aggregation: token_mean
