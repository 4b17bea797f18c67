"""Give each stage its sampler, users' objects, critic and teacher: those of the stage before, or fresh ones."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, TypeVar, cast

from ablate.cell.plan import Plan
from ablate.config.samplers import retires_problems
from ablate.objectives.parts import has_critic
from ablate.plugins.objective import objects_among
from ablate.plugins.objects import UserObject
from ablate.plugins.sampler import UserSampler
from ablate.training.carried import CarriedParts
from ablate.training.critic import Critic
from ablate.training.samplers import Retirements, Sampler, SkipSolved
from ablate.training.schedule import Schedule
from ablate.training.teachers import TeacherModel
from ablate.training.trainer import Trainer

T = TypeVar("T")


class Carrier:
    """Hands parts on from stage to stage. What tells a part from another is in the cell's identity, and is no path."""

    def __init__(self, policy: Trainer) -> None:
        self._policy = policy
        self._earlier: dict[Hashable, Any] = {}
        self._present: dict[Hashable, Any] = {}

    def parts_of_next(self, stage: Plan, schedule: Schedule) -> CarriedParts:
        """Return the parts of the stage that follows those which were asked for so far."""
        self._earlier, self._present = self._present, {}
        objects = {
            key: self._carried((key, code.fingerprint), partial(UserObject, code))
            for key, code in objects_among(stage.objective_functions).items()
        }
        critic = teacher = None
        if has_critic(stage.config.objective):
            critic = self._carried("critic", partial(Critic, stage.model, self._policy))
        if stage.teacher:
            teacher = self._carried(stage.teacher, partial(TeacherModel, stage.teacher, self._policy))
        return CarriedParts(sampler=self._sampler(stage, schedule), objects=objects, critic=critic, teacher=teacher)

    def _sampler(self, stage: Plan, schedule: Schedule) -> Sampler | None:
        if stage.sampler:
            key = "sampler", stage.sampler.fingerprint, stage.problems_hash, stage.sampler_inputs
            return self._carried(key, partial(UserSampler, stage.sampler, stage.problems))
        if retires_problems(stage.config):
            return SkipSolved(schedule, self._carried(("retired", stage.problems_hash, schedule.shuffles), Retirements))
        return None

    def _carried(self, key: Hashable, make: Callable[[], T]) -> T:
        self._present[key] = self._earlier[key] if key in self._earlier else make()
        return cast(T, self._present[key])
