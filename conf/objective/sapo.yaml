# SAPO, arXiv:2511.20347: a smooth gate in place of the clip, which closes sooner where A < 0.
defaults:
  - grpo
  - _self_

name: sapo
surrogate: soft_gate
tau_positive: 1.0
tau_negative: 1.05
kl_coef: 0.0
