"""The settings as training uses them."""

import math
from dataclasses import replace

from ablate.config.schema import TrainConfig
from ablate.setting import UNSET, settings_of


def effective_training(train: TrainConfig, source: str, problems: int) -> TrainConfig:
    """Return the settings as the loop uses them: with the steps counted, and neutral where SFT has no rollouts."""
    if source == "solutions":
        values = {name: setting.without_rollouts for name, setting in settings_of(train).items()}
        train = replace(train, **{name: value for name, value in values.items() if value is not UNSET})
    if train.max_tokens and not train.epochs:
        prompts = train.max_tokens / train.group_size  # a completion has a token at least
    else:
        prompts = round(problems * (train.epochs or 1), 6)  # 1.1 × 100 is a little over 110 in floating point
    return replace(train, steps=train.steps or math.ceil(prompts / train.prompts_per_step), epochs=None)
