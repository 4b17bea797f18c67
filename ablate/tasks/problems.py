"""A problem, and a fair sample of many."""

from collections.abc import Sequence
from dataclasses import dataclass

from ablate.seeds import Key, permutation


@dataclass(frozen=True)
class Problem:
    id: str
    question: str
    gold: str
    reasoning: str  # the data set's own working, without the final answer


def draw(problems: Sequence[Problem], size: int | None, *key: Key) -> list[Problem]:
    """A seeded sample, in the original order. A smaller sample is part of a larger one."""
    return [problems[index] for index in sorted(permutation(len(problems), *key)[:size])]
