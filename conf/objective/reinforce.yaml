# Maximise ⟨ r·log π − β·KL ⟩: RGRA with the raw reward for A.
defaults:
  - rgra
  - _self_

name: reinforce
baseline: none
scale: none
