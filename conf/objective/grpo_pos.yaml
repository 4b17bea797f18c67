# GRPO with max(A, 0) for A. Zeroed samples still count in G and in the KL.
defaults:
  - grpo
  - _self_

name: grpo_pos
negatives: zero
