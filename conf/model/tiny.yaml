# @package _global_
# A two-layer Qwen2 that is built on first use, with settings under which it learns the toy task in seconds.
defaults:
  - override /data: toy
  - override /prompt: bare
  - override /eval: toy

model:
  name: tiny
  path: builtin:tiny
  lora:
    rank: 8
    alpha: 16

train:
  steps: ${unless_set:20,${train.epochs}}
  max_new_tokens: 48
  micro_batch_tokens: 4096
  checkpoint_every: 5
  rl:
    prompts_per_step: 16
    learning_rate: ${lora_or_full:${model.finetune},${by_optimizer:${train.optimizer},1.5e-3,1.0,6.0e-3},${by_optimizer:${train.optimizer},3.0e-4,0.1,1.2e-3}}
  sft:
    learning_rate: ${lora_or_full:${model.finetune},${by_optimizer:${train.optimizer},3.0e-3,3.0,6.0e-3},${by_optimizer:${train.optimizer},6.0e-4,0.2,1.2e-3}}
  critic_learning_rate: ${lora_or_full:${model.finetune},3.0e-3,1.0e-3}
