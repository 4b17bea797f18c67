# The paper's six objectives and the untrained model, three seeds each, on the tiny model. Needs no download.
defaults:
  - override /model: tiny

sweep_name: quickstart

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      objective: base,sft,raft,reinforce,grpo_pos,grpo,rgra
      seed: 0,1,2
