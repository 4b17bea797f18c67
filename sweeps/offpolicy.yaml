# How many updates can a rollout take before clipping starts to matter? GRPO against RGRA, which has no ratio or clip.
defaults:
  - override /model: tiny

sweep_name: offpolicy

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      objective: grpo,rgra
      train.updates_per_rollout: 1,2,4,8,16
      seed: 0,1,2,3,4
