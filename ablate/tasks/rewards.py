"""The paper's reward: 0.1 for the format, plus 1 for a correct answer."""

from collections.abc import Mapping
from dataclasses import dataclass

from ablate.config.schema import RewardConfig
from ablate.tasks.formats import AnswerFormat
from ablate.tasks.grading import grade
from ablate.tasks.problems import Problem

# Raise this when the same text and verdict can earn another reward. It is part of a cell's identity.
REWARD_VERSION = 1
REWARD_PARTS = ("format", "correct")


@dataclass(frozen=True)
class Reward:
    parts: Mapping[str, float]  # already weighted
    correct: bool

    @property
    def total(self) -> float:
        return sum(self.parts.values())


@dataclass(frozen=True)
class Rewarder:
    weights: RewardConfig
    answer_format: AnswerFormat

    def __call__(self, problem: Problem, text: str, truncated: bool) -> Reward:
        correct = grade(problem.gold, text, truncated).correct
        formatted = not truncated and self.answer_format.is_followed(text)
        return Reward({"format": self.weights.format * formatted, "correct": self.weights.correct * correct}, correct)
