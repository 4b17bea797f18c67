# Maximise the likelihood of the data set's own solutions. Its batch size and rate are under `train.sft`.
name: sft
source: solutions
weight: one
surrogate: log_prob
kl_coef: 0.0
aggregation: token_mean
