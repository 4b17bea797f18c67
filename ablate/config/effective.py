"""The settings as training uses them."""

import math
from dataclasses import replace

from ablate.config.schema import TrainConfig


def effective_training(train: TrainConfig, source: str, problems: int) -> TrainConfig:
    """Return the settings as the loop uses them: with the steps counted, and neutral where SFT has no rollouts."""
    if source == "solutions":
        train = replace(train, group_size=1, temperature=1.0, updates_per_rollout=1, minibatches=1)
        train = replace(train, rollout_lag=0, max_tokens=None)
    prompts = train.max_tokens / train.group_size if train.max_tokens else problems  # a completion has a token at least
    return replace(train, steps=train.steps or math.ceil(prompts / train.prompts_per_step))
