# Maximise ⟨ A·log π − β·KL ⟩: GRPO without the ratio and the clip.
defaults:
  - grpo
  - _self_

name: rgra
surrogate: log_prob
