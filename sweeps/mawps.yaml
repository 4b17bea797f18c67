# A pretrained model on word problems that people wrote, sized for `compare` on two cores. See sweeps/mawps.md.
defaults:
  - override /model: smol360
  - override /data: mawps
  - override /eval: svamp

sweep_name: mawps
threads: 1

model:
  lora:
    rank: 16
    alpha: 32

# Asked for an equation, the model answers in under half the tokens that it takes with `prompt=brief`.
prompt:
  system: You solve word problems.
  template: '{question} Give only the equation.'
  example:
    - A jar has 50 nuts. 20 are eaten. How many are left?
    - 50 - 20 = 30

reward:
  format: 0.0 # no box is asked for

# Without a KL there is no reference pass, and no pass at all over a sample whose advantage is 0.
objective:
  kl_coef: 0.0

data:
  validation: 32

train:
  steps: 6
  warmup_steps: 0
  max_new_tokens: 32
  rl:
    prompts_per_step: 4
    learning_rate: 3.0e-4

eval:
  benchmarks: [svamp, svamp_sampled]
  limit: 80
  max_new_tokens: 48

hydra:
  mode: MULTIRUN
  sweeper:
    params:
      objective: base,grpo,grpo_pos,raft,reinforce
