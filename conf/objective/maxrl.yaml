# MaxRL, arXiv:2602.02710: dividing by the group's mean reward gives hard problems more weight.
defaults:
  - grpo
  - _self_

name: maxrl
scale: mean_reward
std_epsilon: 1.0e-6
kl_coef: 0.0
aggregation: token_mean
