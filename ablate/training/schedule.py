"""What each step gets: its problems and its learning rate. Both follow from the step's number, which starts at 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from ablate.config.schema import TrainConfig
from ablate.system.seeds import derive_seed, permutation
from ablate.tasks.problems import Problem


@dataclass(frozen=True)
class Schedule:
    """The problems and the learning rate of each step. It has no state, so resuming needs only the step."""

    problems: Sequence[Problem]
    config: TrainConfig
    steps: int
    seed: int

    def problems_at(self, step: int) -> list[Problem]:
        """Return a step's problems. Each epoch has a new order, and a step may straddle two."""
        size, count = len(self.problems), self.config.prompts_per_step
        positions = [divmod(position, size) for position in range((step - 1) * count, step * count)]
        orders = {epoch: _order(size, self.seed, epoch) for epoch in {epoch for epoch, _ in positions}}
        return [self.problems[orders[epoch][index]] for epoch, index in positions]

    def refills_at(self, step: int, first_group: int) -> list[Problem]:
        """Return a further round of problems for a step. They are drawn apart, so all objectives share one order."""
        groups = range(first_group, first_group + self.config.prompts_per_step)
        return [self.problems[derive_seed(self.seed, "refill", step, group) % len(self.problems)] for group in groups]

    def learning_rate_at(self, step: int) -> float:
        """Return a step's rate, which is never 0: warm-up starts above it, and a linear decay ends after the run."""
        peak, warmup = self.config.learning_rate, max(self.config.warmup_steps, 1)
        if step < warmup:
            return peak * step / warmup
        if self.config.schedule == "linear":
            return peak * (self.steps + 1 - step) / (self.steps + 1 - warmup)
        return peak


@lru_cache(maxsize=2)
def _order(size: int, seed: int, epoch: int) -> list[int]:
    return permutation(size, seed, "order", epoch)
