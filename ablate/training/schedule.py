"""The problems of each step. They follow from the step's number, which starts at 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from ablate.system.seeds import derive_seed, permutation
from ablate.tasks.problems import Problem


@dataclass(frozen=True)
class Schedule:
    """The problems of one stage's steps. It has no state, so resuming needs only the step."""

    problems: Sequence[Problem]
    prompts_per_step: int
    seed: int
    first_step: int = 1  # of the stage
    drawn_before: int = 0  # how many earlier stages have drawn from the same problems, in the same order
    drop_last: bool = False  # whether an epoch ends with its last whole step
    shuffles: bool = True  # if not, each epoch has the problems in their own order

    def problems_at(self, step: int) -> list[Problem]:
        """Return a step's problems. Each epoch has a new order, and a step may straddle two without `drop_last`."""
        start = self.first_position(step)
        return [self.problem_at(position) for position in range(start, start + self.prompts_per_step)]

    def first_position(self, step: int) -> int:
        """Return how many problems the steps before this one have drawn."""
        return self.drawn_before + (step - self.first_step) * self.prompts_per_step

    def problem_at(self, position: int) -> Problem:
        size = len(self.problems)
        epoch, index = divmod(position, size - size % self.prompts_per_step if self.drop_last else size)
        return self.problems[_order(size, self.seed, epoch)[index] if self.shuffles else index]

    def refills_at(self, step: int, first_group: int) -> list[Problem]:
        """Return a further round of problems for a step. They are drawn apart, so all objectives share one order."""
        groups = range(first_group, first_group + self.prompts_per_step)
        return [self.problems[derive_seed(self.seed, "refill", step, group) % len(self.problems)] for group in groups]


@lru_cache(maxsize=2)
def _order(size: int, seed: int, epoch: int) -> list[int]:
    return permutation(size, seed, "order", epoch)
