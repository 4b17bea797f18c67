# GDPO, arXiv:2601.05242: each part of the reward is normalised within its group, and their sum over the step.
defaults:
  - grpo
  - _self_

name: gdpo
weight: normalised_parts
baseline: batch_mean
scale: batch_std
batch_unit: sequence
