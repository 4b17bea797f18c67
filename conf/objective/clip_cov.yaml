# Clip-Cov, arXiv:2505.22617: drop a few tokens whose update would lower the entropy most. Here it is GRPO's only change.
defaults:
  - grpo
  - _self_

name: clip_cov
tokens: clip_cov
clip_cov_share: 2.0e-4
