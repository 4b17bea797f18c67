# DAPO, arXiv:2503.14476: a wider upper clip, only groups with right and wrong answers, and a penalty near the limit.
defaults:
  - grpo
  - _self_

name: dapo
selection: mixed
max_rounds: 10
overlong_share: 0.2
clip_high: 0.28
kl_coef: 0.0
aggregation: token_mean
