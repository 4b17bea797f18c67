# arXiv:2506.01939: train on the fifth of the step's tokens with the highest entropy. Here it is GRPO's only change.
defaults:
  - grpo
  - _self_

name: top_entropy
tokens: top_entropy
top_entropy_share: 0.2
