# Maximise the likelihood of the best completion of each group.
name: raft
source: rollouts
selection: best
ties: random
weight: one
surrogate: log_prob
kl_coef: 0.0
aggregation: sequence_mean
