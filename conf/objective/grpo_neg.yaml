# GRPO with min(A, 0) for A. Zeroed samples still count in G and in the KL.
defaults:
  - grpo
  - _self_

name: grpo_neg
negatives: only
