"""The paper's reward, 0.1 for the format plus 1 for a correct answer, and a user's own beside it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Any

from ablate.config.metric_names import REWARD_PARTS
from ablate.config.schema import RewardConfig
from ablate.grading.judging import judge
from ablate.plugins.rewards import Logs, UserFunction, load_function
from ablate.plugins.trainer_state import TrainerState
from ablate.rollouts.placebos import seen_as_correct
from ablate.system.errors import AblateError
from ablate.tasks.formats import AnswerFormat
from ablate.tasks.prompts import Reply

# Raise this when a reward is redefined, since it is part of a cell's identity. Corrections raise the grader's version.
REWARD_VERSION = 1

WeightedFunctions = tuple[tuple[UserFunction, float], ...]


@dataclass(frozen=True)
class Reward:
    """What one completion earned."""

    parts: Mapping[str, float]  # already weighted
    correct: bool  # as training sees it: the placebo's verdict, if there is one
    failure: str | None = None  # of the grader
    nans: tuple[str, ...] = ()  # the parts that were NaN, and count as 0
    metrics: Mapping[str, float] = field(default_factory=dict)  # from `log_metric`, for the whole batch
    extras: Mapping[str, Any] = field(default_factory=dict)  # from `log_extra`
    truly_correct: bool = False  # for the metric `accuracy` alone

    @property
    def total(self) -> float:
        return sum(self.parts.values())


@dataclass(frozen=True)
class Rewarder:
    """Computes the built-in rewards and the user's for a batch of replies."""

    weights: RewardConfig
    answer_format: AnswerFormat
    functions: WeightedFunctions = ()
    verifier: UserFunction | None = None

    def __call__(self, replies: Sequence[Reply], state: TrainerState, group_size: int = 1) -> list[Reward]:
        logs = Logs()
        verdicts = judge(replies, self.verifier, state, logs)
        formatted = [not reply.truncated and self.answer_format.is_followed(reply.whole) for reply in replies]
        correct = seen_as_correct(self.weights.control, replies, verdicts, formatted, group_size)
        parts = {
            "format": [self.weights.format * each for each in formatted],
            "correct": [self.weights.correct * each for each in correct],
        }
        for function, weight in self.functions:
            parts[function.name] = [weight * (value or 0.0) for value in function(replies, state, logs)]
        metrics = {name: fmean(values) for name, values in logs.metrics.items() if all(map(math.isfinite, values))}
        rewards = []
        for index, verdict in enumerate(verdicts):
            nans = tuple(name for name, values in parts.items() if math.isnan(values[index]))
            own = {name: 0.0 if name in nans else values[index] for name, values in parts.items()}
            extras = {name: values[index] for name, values in logs.extras.items() if len(values) == len(replies)}
            rewards.append(Reward(own, correct[index], verdict.failure, nans, metrics, extras, verdict.correct))
        return rewards


def reward_functions(config: RewardConfig) -> WeightedFunctions:
    """Load the user's reward functions, each with its weight."""
    functions = [load_function(spec, "reward.functions", config.conversational) for spec in config.functions]
    names = [*REWARD_PARTS, *(function.name for function in functions)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise AblateError(f"Two rewards are called {twice[0]}, and would share a metric. Rename your function.")
    return tuple(zip(functions, config.weights or [1.0] * len(functions), strict=True))
