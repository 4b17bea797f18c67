# Does "clipping is unnecessary" survive stale rollouts? GRPO against RGRA, which has no ratio or clip.
defaults:
  - override /model: tiny

sweep_name: lag

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      objective: grpo,rgra
      train.rollout_lag: 0,1,2,4,8,16
      seed: 0,1,2,3,4
