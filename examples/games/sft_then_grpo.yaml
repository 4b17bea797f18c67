# The steps of sft.yaml, and then grpo in the game.
objective: sft
train.steps: 200
train.prompts_per_step: 16
train.learning_rate: 1.0e-2
then:
  - objective: grpo
    train.steps: 40
    train.learning_rate: 2.0e-3
    restart: [optimizer, reference]
