"""The paper's reward, 0.1 for the format plus 1 for a correct answer, and a user's own beside it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ablate.config.metric_names import REWARD_PARTS
from ablate.config.schema import RewardConfig
from ablate.grading import Attempt, grade_all
from ablate.plugins.rewards import UserFunction, load_function
from ablate.system.errors import AblateError
from ablate.tasks.formats import AnswerFormat
from ablate.tasks.prompts import Reply

# Raise this when the same text and verdict can earn another reward. It is part of a cell's identity.
REWARD_VERSION = 1

WeightedFunctions = tuple[tuple[UserFunction, float], ...]


@dataclass(frozen=True)
class Reward:
    """What one completion earned."""

    parts: Mapping[str, float]  # already weighted
    correct: bool
    failure: str | None = None  # of the grader

    @property
    def total(self) -> float:
        return sum(self.parts.values())


@dataclass(frozen=True)
class Rewarder:
    """Computes the built-in rewards and the user's for a batch of replies."""

    weights: RewardConfig
    answer_format: AnswerFormat
    functions: WeightedFunctions = ()

    def __call__(self, replies: Sequence[Reply], step: int) -> list[Reward]:
        verdicts = grade_all([Attempt(r.problem.gold, r.text, r.truncated, r.problem.kind) for r in replies])
        formatted = [not reply.truncated and self.answer_format.is_followed(reply.text) for reply in replies]
        parts = {
            "format": [self.weights.format * each for each in formatted],
            "correct": [self.weights.correct * verdict.correct for verdict in verdicts],
            **{own.name: [weight * (value or 0.0) for value in own(replies, step)] for own, weight in self.functions},
        }
        return [
            Reward({name: values[index] for name, values in parts.items()}, verdict.correct, verdict.failure)
            for index, verdict in enumerate(verdicts)
        ]


def reward_functions(config: RewardConfig) -> WeightedFunctions:
    """Load the user's reward functions, each with its weight."""
    functions = [load_function(spec, "reward.functions", config.conversational) for spec in config.functions]
    names = [*REWARD_PARTS, *(function.name for function in functions)]
    if twice := [name for name in names if names.count(name) > 1]:
        raise AblateError(f"Two rewards are called {twice[0]}, and would share a metric. Rename your function.")
    return tuple(zip(functions, config.weights or [1.0] * len(functions), strict=True))
