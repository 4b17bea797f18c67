# A recipe for `compare` or `why`: GRPO, with a coin in place of the grader.
objective: grpo
reward.control: random
