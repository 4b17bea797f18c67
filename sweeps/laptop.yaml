# The paper's six objectives on a real pretrained model, with word problems that it can sometimes solve.
defaults:
  - override /model: smol135
  - override /data: stories
  - override /prompt: brief
  - override /eval: stories

sweep_name: laptop

model:
  lora:
    rank: 16
    alpha: 32

# The two rates were chosen on the validation split: see docs/findings.md.
train:
  steps: 20
  max_new_tokens: 32
  rl:
    prompts_per_step: 4
    learning_rate: 1.0e-4
  sft:
    learning_rate: 2.0e-4

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      objective: base,sft,raft,reinforce,grpo_pos,grpo,rgra
      seed: 0,1,2
