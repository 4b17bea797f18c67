# The default loss of TRL 1.20's GRPOTrainer, with our β in place of its 0.
defaults:
  - grpo
  - _self_

name: trl_grpo
kl_estimator: k3_ratio
aggregation: token_mean
