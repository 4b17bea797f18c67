# On-policy distillation: each token's advantage is log π_teacher − log π_sampler. It needs teacher.path.
defaults:
  - grpo
  - _self_

name: distill
weight: zero
teacher_coef: 1.0
surrogate: ratio
kl_coef: 0.0
aggregation: token_mean
