# A warm start: SFT on the data set's solutions, and then as many steps of GRPO as `model=tiny` takes without it.
objective: sft
train.steps: 10
then:
  - objective: grpo
    train.steps: 20
    restart: [optimizer, reference]  # a new warm-up, and a KL to the SFT model
