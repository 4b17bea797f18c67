# @package _global_
# Find a digit in three guesses. Perfect play wins 70% of the games.
defaults:
  - override /prompt: guess

env:
  name: guess
  factory: ablate.environments.guess:Guess
  expert: ablate.environments.guess:expert
  max_turns: 3
  max_turn_tokens: 6
  max_prompt_tokens: 512

reward:
  format: 0.0
