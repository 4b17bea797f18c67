# ScaleRL, arXiv:2510.13786. Its run also has train.rollout_lag=8 and train.adam_epsilon=1e-15.
defaults:
  - grpo
  - _self_

name: scalerl
selection: varied
scale: batch_std
batch_unit: sequence
surrogate: capped_weight
ratio_cap: 5.0
kl_coef: 0.0
aggregation: prompt_mean
retire_at: 0.9
