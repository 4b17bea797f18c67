# GiGPO (arXiv 2505.10978): grpo, plus each turn's z-score among its group's turns that began from the same observation.
defaults:
  - grpo
  - _self_
name: gigpo
turn_credit: same_observation
turn_discount: 0.95
