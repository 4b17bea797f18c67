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

# The rates were chosen by greedy accuracy on the validation split: for grpo among 1e-4, 3e-4 and 1e-3, and for sft among
# 2e-4, 5e-4 and 2e-3. Both are the lowest that was tried, so a lower one may be better. `compare` tunes each objective's own.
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
