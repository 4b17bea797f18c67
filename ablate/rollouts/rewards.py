"""The paper's reward, 0.1 for the format plus 1 for a correct answer, and a user's own beside it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from ablate.config.metric_names import REWARD_PARTS
from ablate.config.schema import RewardConfig
from ablate.grading.judging import judge
from ablate.plugins.rewards import Logs, TokenRewards, UserFunction, load_function
from ablate.plugins.trainer_state import TrainerState
from ablate.rollouts.placebos import WITHOUT_VERDICT, seen_as_correct
from ablate.system.errors import AblateError
from ablate.tasks.conversations import ERROR
from ablate.tasks.formats import AnswerFormat
from ablate.tasks.prompts import Reply

# Raise this when a reward is redefined, since it is part of a cell's identity. Corrections raise the grader's version.
REWARD_VERSION = 1
# The same for cells that train on reasoning-gym. Those without this version were rewarded for hedging.
GYM_REWARD_VERSION = 2

WeightedFunctions = tuple[tuple[UserFunction, float], ...]


@dataclass(frozen=True)
class Reward:
    """What one completion earned."""

    parts: Mapping[str, float]  # already weighted
    correct: bool  # as training sees it: the placebo's verdict, if there is one
    failure: str | None = None  # of the grader
    nans: tuple[str, ...] = ()  # the parts that were NaN
    metrics: Mapping[str, float] = field(default_factory=dict)  # from `log_metric`, for the whole batch
    extras: Mapping[str, Any] = field(default_factory=dict)  # from `log_extra`
    truly_correct: bool = False  # for the metric `accuracy` alone
    absent: tuple[str, ...] = ()  # the parts that were None, which add 0
    is_scored: bool = True  # if not, what it earned is unknown, and it is left out of training
    by_turn: tuple[float, ...] = ()  # what an environment paid after each turn, already weighted
    by_token: tuple[float, ...] = ()  # the share of `parts` that a user's functions gave token by token

    @property
    def total(self) -> float:
        """The sum of the parts, or NaN if the completion is unscored."""
        return sum(self.parts.values()) if self.is_scored else math.nan


@dataclass(frozen=True)
class Rewarder:
    """Computes the built-in rewards and the user's for a batch of replies."""

    weights: RewardConfig
    answer_format: AnswerFormat
    functions: WeightedFunctions = ()
    verifier: UserFunction | None = None
    reads_correctness: bool = False  # whether the objective does, whatever the reward for it is

    def __call__(self, replies: Sequence[Reply], state: TrainerState, group_size: int = 1) -> list[Reward]:
        logs = Logs()
        verdicts = judge(replies, self.verifier, state, logs)
        formatted = list(map(self._is_formatted, replies))
        correct = seen_as_correct(self.weights.control, replies, verdicts, formatted, group_size)
        by_turn = list(map(self._turn_rewards, replies))
        earned = [math.fsum(turns) if turns else is_right for turns, is_right in zip(by_turn, correct, strict=True)]
        terms: dict[str, tuple[float, Sequence[float | None]]] = {
            "format": (self.weights.format, formatted),
            "correct": (self.weights.correct, earned),
        }
        for function, weight in self.functions:
            terms[function.name] = weight, function(replies, state, logs)
        weights = {name: weight for name, (weight, _) in terms.items()}
        metrics = {name: fmean(values) for name, values in logs.metrics.items() if all(map(math.isfinite, values))}
        rewards = []
        for index, verdict in enumerate(verdicts):
            own = {name: values[index] for name, (_, values) in terms.items()}
            nans = tuple(name for name, value in own.items() if value is not None and math.isnan(value))
            reward = Reward(
                parts={name: 0.0 if name in nans else weights[name] * (value or 0.0) for name, value in own.items()},
                correct=correct[index],
                failure=verdict.failure,
                nans=nans,
                metrics=metrics,
                extras={name: values[index] for name, values in logs.extras.items() if len(values) == len(replies)},
                truly_correct=verdict.correct,
                absent=tuple(name for name, value in own.items() if value is None),
                by_turn=tuple(self.weights.correct * value for value in by_turn[index]),
                by_token=_by_token({name: value for name, value in own.items() if name not in nans}, weights),
            )
            conversation = replies[index].conversation
            has_crashed = conversation is not None and conversation.ending == ERROR
            rewards.append(replace(reward, is_scored=not has_crashed and self._is_scored(reward, weights)))
        return rewards

    def _is_formatted(self, reply: Reply) -> bool:
        if reply.conversation:
            return not (reply.truncated or reply.conversation.has_void_turn)
        return not reply.truncated and self.answer_format.is_followed(reply.whole)

    def _turn_rewards(self, reply: Reply) -> list[float]:
        """Return an environment's own rewards, which stand in for correctness. A placebo replaces them too."""
        conversation = reply.conversation
        if conversation is None or conversation.total_return is None or self.weights.control != "none":
            return []
        return [turn.reward for turn in conversation.turns]

    def _is_scored(self, reward: Reward, weights: Mapping[str, float]) -> bool:
        """Return False if a term that counts has failed, or if none of them applies.

        A timeout of the grader is no such failure: the answer caused it, and is wrong.
        """
        counted = {name for name, weight in weights.items() if weight}
        uses_correctness = "correct" in counted or self.reads_correctness
        if reward.failure == "error" and uses_correctness and self.weights.control not in WITHOUT_VERDICT:
            return False
        if counted.intersection(reward.nans):
            return False
        return not counted or not counted.issubset(reward.absent)


def _by_token(values: Mapping[str, float | None], weights: Mapping[str, float]) -> tuple[float, ...]:
    """Return the weighted sum, for each token, of those rewards that were given token by token."""
    rows = [
        [weights[name] * earned for earned in value.by_token]
        for name, value in values.items()
        if isinstance(value, TokenRewards)
    ]
    return tuple(map(sum, zip(*rows, strict=True)))


def reward_functions(config: RewardConfig) -> WeightedFunctions:
    """Load the user's reward functions, each with its weight."""
    functions = [load_function(spec, "reward.functions", config.conversational) for spec in config.functions]
    names = [*REWARD_PARTS, *(function.name for function in functions)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise AblateError(f"Two rewards are called {twice[0]}, and would share a metric. Rename your function.")
    return tuple(zip(functions, config.weights or [1.0] * len(functions), strict=True))
