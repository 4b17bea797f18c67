"""What one stage of a run trains with."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from ablate.config.annealing import annealed
from ablate.config.schema import Config
from ablate.rollouts.environments import Environment
from ablate.rollouts.rewards import Rewarder
from ablate.tasks.problems import Problem
from ablate.tasks.stops import StopSetting
from ablate.training.carried import CarriedParts
from ablate.training.method import Method
from ablate.training.samples import Sample
from ablate.training.schedule import Schedule


@dataclass(frozen=True)
class StageParts:
    """The parts that a stage may change. The trainer and the engine belong to the whole run."""

    config: Config
    schedule: Schedule
    environment: Environment
    rewarder: Rewarder
    method_for: Callable[[Config], Method]
    stop: StopSetting = None
    carried: CarriedParts = field(default_factory=CarriedParts)

    @cached_property
    def method(self) -> Method:
        return self.method_for(self.config)

    def draw(self, step: int, first_group: int = 0) -> list[Problem]:
        """Return a step's problems or, after the `first_group` that it has had, a further round of them."""
        if sampler := self.carried.sampler:
            return self.method.world.from_main(lambda: sampler.draw(self.config, step, first_group))
        return self.schedule.refills_at(step, first_group) if first_group else self.schedule.problems_at(step)

    def observe(self, groups: Sequence[Sequence[Sample]], step: int) -> dict[str, float]:
        """Show the sampler how a step's problems went, and return its metrics."""
        sampler = self.carried.sampler
        if not sampler or groups[0][0].reward is None:
            return {}
        return self.method.world.from_main(lambda: sampler.observe(self.config, self.method.rollout(groups, step)))

    def snapshots(self) -> dict[str, bytes]:
        """Return the present states of the sampler and of the user's objects."""
        if not (parts := self.carried.remembering):
            return {}
        return self.method.world.from_main(lambda: {name: part.snapshot() for name, part in parts.items()})

    def with_annealed(self, values: Mapping[str, float]) -> "StageParts":
        """Return the parts with one step's values of the annealed settings."""
        return replace(self, config=annealed(self.config, values)) if values else self
