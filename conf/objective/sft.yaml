# @package _global_
# Maximise the likelihood of the data set's own solutions.
objective:
  name: sft
  source: solutions
  weight: one
  surrogate: log_prob
  kl_coef: 0.0
  aggregation: token_mean

train:
  prompts_per_step: ${train.sft.prompts_per_step}
  learning_rate: ${train.sft.learning_rate}
  schedule: ${train.sft.schedule}
