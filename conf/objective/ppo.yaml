# PPO, arXiv:1707.06347: a learned critic and GAE, whitened over the step's tokens, with verl's defaults. The KL is grpo's.
defaults:
  - grpo
  - _self_

name: ppo
baseline: critic
scale: batch_std
aggregation: token_mean
