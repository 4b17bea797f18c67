"""What one stage of a run trains with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property

from ablate.config.annealing import annealed
from ablate.config.schema import Config
from ablate.rollouts.environments import Environment
from ablate.rollouts.rewards import Rewarder
from ablate.tasks.stops import StopSetting
from ablate.training.method import Method
from ablate.training.schedule import Schedule


@dataclass(frozen=True)
class StageParts:
    """The parts that a stage may change. The trainer, the engine and all state belong to the whole run."""

    config: Config
    schedule: Schedule
    environment: Environment
    rewarder: Rewarder
    method_for: Callable[[Config], Method]
    stop: StopSetting = None

    @cached_property
    def method(self) -> Method:
        return self.method_for(self.config)

    def with_annealed(self, values: Mapping[str, float]) -> "StageParts":
        """Return the parts with one step's values of the annealed settings."""
        return replace(self, config=annealed(self.config, values)) if values else self
