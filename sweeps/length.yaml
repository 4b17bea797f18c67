# Do the methods without negative feedback collapse for the lack of it, or because they divide by the length?
defaults:
  - override /model: tiny

sweep_name: length

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      objective: base,raft,reinforce,grpo_pos,grpo
      objective.aggregation: sequence_mean,constant
      seed: 0,1,2,3,4
