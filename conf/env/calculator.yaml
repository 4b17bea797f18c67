# @package _global_
# Add up to five digits in four turns. The calculator adds two at a time, so it cannot do all of the longest sums.
defaults:
  - override /prompt: calculator

env:
  name: calculator
  factory: ablate.environments.calculator:Calculator
  expert: ablate.environments.calculator:expert
  max_turns: 4
  max_turn_tokens: 12
  max_prompt_tokens: 512

reward:
  format: 0.0
