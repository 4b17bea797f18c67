# A pretrained model on word problems that people wrote, sized for `compare` on two cores. See sweeps/mawps.md.
defaults:
  - override /model: smol360
  - override /data: mawps
  - override /prompt: brief
  - override /eval: svamp

sweep_name: mawps
threads: 1

model:
  lora:
    rank: 16
    alpha: 32

# Without a KL there is no reference pass, and no pass at all over a sample whose advantage is 0.
objective:
  kl_coef: 0.0

data:
  validation: 128

train:
  steps: 12
  warmup_steps: 0
  max_new_tokens: 64
  rl:
    prompts_per_step: 4
    learning_rate: 5.0e-4

eval:
  benchmarks: [svamp, asdiv]
  limit: 200
  temperature: 1.0
  max_new_tokens: 128 # at 64, half of the untrained model's answers are cut off

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      objective: base,grpo,grpo_pos,raft
