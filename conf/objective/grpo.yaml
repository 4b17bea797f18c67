# Maximise ⟨ min(ρA, clip(ρ, 1−ε, 1+ε)A) − β·KL ⟩, with A = (r − mean r) / std r.
name: grpo
source: rollouts
selection: all
weight: reward
baseline: group_mean
scale: group_std
negatives: keep
surrogate: clipped_ratio
clip_low: 0.2
clip_high: 0.2
kl_coef: 0.005
aggregation: sequence_mean
