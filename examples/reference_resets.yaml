# GRPO whose KL is to the policy of at most 5 steps ago, and not to the untrained model. It takes 20 steps in all.
objective: grpo
train.steps: 5
then:
  - restart: reference
    repeat: 3
