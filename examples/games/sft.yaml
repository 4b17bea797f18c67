# Teach the tiny model a game's moves from its expert's episodes. The other two recipes here begin with these steps.
objective: sft
train.steps: 200
train.prompts_per_step: 16
train.learning_rate: 1.0e-2
