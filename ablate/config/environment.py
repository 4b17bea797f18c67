"""The keys under `env`, which are a part of the schema."""

import math
from dataclasses import dataclass
from typing import Any

from ablate.objectives.parts import IN_TRAINING
from ablate.setting import FILE_NAME, POSITIVE, Affects, Condition, Rule, setting

ENV = "env"  # as `data.name` and as a benchmark: the problems that an environment makes from seeds

_IN_ENVIRONMENT = Condition(
    "with `env.factory` or `env.tools`",
    lambda values: values.get("env.factory") or values.get("env.tools"),
    within=IN_TRAINING,
)
_WITH_FACTORY = Condition("with `env.factory`", lambda values: values.get("env.factory"), within=IN_TRAINING)


@dataclass
class EnvConfig:
    """These keys give the model tools or a game, over several turns. `env=NAME` sets them for a built-in game.

    They hold in training and in evaluation alike. `train.max_new_tokens` and `eval.max_new_tokens` then cover all of
    an episode that follows its first prompt, with the output of the tools or the game.
    """

    name: str | None = setting(
        None,
        "The environment's name in tables. null is the name of its class or function.",
        affects=Affects.NOTHING,
        allowed=FILE_NAME,
    )
    factory: str | None = setting(
        None,
        "A class, or a function that returns an instance, as `file.py:name`. It is either TRL's "
        "`environment_factory`, or a text game with Gym's `reset(seed=…)` and `step(text)`.",
        affects=Affects.CONTENT,
    )
    options: dict[str, Any] = setting(
        {},
        "Keyword arguments for `env.factory`, as in `+env.options.size=20`.",
        affects=Affects.CELL,
        active=_WITH_FACTORY,
        neutral={},
        may_hold_secret=True,
    )
    tools: list[str] = setting(
        [],
        "Functions that the model may call, each as `file.py:name`, which are TRL's `tools`.",
        affects=Affects.CONTENT,
    )
    expert: str | None = setting(
        None,
        "A function from the `messages` so far to the next reply. SFT trains on the episodes that it plays.",
        affects=Affects.CONTENT,
    )
    max_turns: int | None = setting(
        None,
        "The most replies in an episode, which is one more than TRL's `max_tool_calling_iterations`. null leaves the "
        "end to the environment and the token limit.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=_IN_ENVIRONMENT,
        neutral=None,
    )
    max_turn_tokens: int | None = setting(
        None,
        "The token limit of one reply. A game goes on after a reply that was cut off. null sets no such limit.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=_IN_ENVIRONMENT,
        neutral=None,
    )
    max_prompt_tokens: int = setting(
        2048,
        "The most tokens of an episode's first prompt, with the tools' descriptions and the text from `reset`. Memory "
        "is planned for this, and a longer prompt is an error.",
        affects=Affects.NOTHING,
        allowed=POSITIVE,
    )
    timeout: float = setting(
        60.0,
        "The seconds after which a tool's call or a game's step is stopped, and counts as an error.",
        affects=Affects.CELL,
        allowed=POSITIVE,
        active=_IN_ENVIRONMENT,
        neutral=60.0,
    )
    success_return: float = setting(
        1.0,
        "An episode is a success if the environment's rewards add up to this or more, unless a game's last `info` "
        "has `is_success`.",
        affects=Affects.CELL,
        allowed=Rule("a finite number", math.isfinite),
        active=_WITH_FACTORY,
        neutral=1.0,
    )

    @property
    def is_set(self) -> bool:
        return bool(self.factory or self.tools)
