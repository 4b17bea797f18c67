# Six ingredients of GRPO, each on and off: 64 objectives. Several updates for each rollout let the clip act.
defaults:
  - override /model: tiny

sweep_name: factorial

train:
  updates_per_rollout: 4

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      objective.baseline: group_mean,none
      objective.scale: group_std,none
      objective.negatives: keep,zero
      objective.surrogate: clipped_ratio,ratio
      objective.kl_coef: 0.005,0
      objective.aggregation: sequence_mean,constant
      seed: 0,1,2,3,4
