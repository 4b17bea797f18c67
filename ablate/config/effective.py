"""The settings as training uses them."""

import math
from dataclasses import replace

from ablate.config.schema import TrainConfig
from ablate.setting import UNSET, settings_of
from ablate.system.errors import AblateError


def effective_training(train: TrainConfig, source: str, problems: int) -> TrainConfig:
    """Return the settings as the loop uses them: with the steps counted, and neutral where SFT has no rollouts."""
    if source == "solutions":
        values = {name: setting.without_rollouts for name, setting in settings_of(train).items()}
        train = replace(train, **{name: value for name, value in values.items() if value is not UNSET})
    if not train.problems_per_epoch(problems):
        raise AblateError(
            f"The {problems} training problems do not fill a step of train.prompts_per_step={train.prompts_per_step}, "
            "so train.drop_last=true leaves none. Lower the first, or set the second to false."
        )
    if train.max_tokens and not train.epochs:
        prompts = train.max_tokens / train.group_size  # a completion has a token at least
    else:
        # 1.1 × 100 is a little over 110 in floating point.
        prompts = round(train.problems_per_epoch(problems) * (train.epochs or 1), 6)
    steps, warmup = train.steps or math.ceil(prompts / train.prompts_per_step), train.warmup_steps
    if train.warmup_share:  # rounded just as transformers does
        warmup = math.ceil((train.schedule_steps or steps) * train.schedule_units_per_step * train.warmup_share)
    return replace(train, steps=steps, epochs=None, warmup_steps=warmup, warmup_share=None)
