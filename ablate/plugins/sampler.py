"""A user's sampler, which chooses each step's problems and may learn from how they went."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import torch

from ablate.config.schema import Config
from ablate.objectives.batch import Rollout
from ablate.objectives.unscored import without_unscored
from ablate.plugins.code import UserCode
from ablate.plugins.guard import guarded
from ablate.plugins.objects import UserObject
from ablate.system.errors import AblateError
from ablate.system.seeds import derive_seed

if TYPE_CHECKING:
    from ablate.tasks.problems import Problem


class UserSampler(UserObject):
    """Its `next(count)` returns problems' ids, and its `observe(rollout)`, if it has one, is shown each step."""

    def __init__(self, code: UserCode, problems: Sequence["Problem"]) -> None:
        super().__init__(code, problems=tuple(problems))
        self._problems = {problem.id: problem for problem in problems}

    def draw(self, config: Config, step: int, first_group: int = 0) -> list["Problem"]:
        """Return a round of problems. `first_group` is how many the step has drawn before."""
        options, count, name = config.data.sampler_options, config.train.prompts_per_step, self.code.name
        if unknown := [option for option in options if not self.accepts(option, "next", "observe")]:
            raise AblateError(f"data.sampler_options has {unknown[0]}, which {name} does not take. Correct or drop it.")
        generator = torch.Generator().manual_seed(derive_seed(config.seed, "sampler", step, first_group))
        returned = self.call("next", options, count, generator=generator, step=step)
        with guarded(f"Your {name}.next"):  # a generator runs only now
            ids: list[Any] = list(returned) if isinstance(returned, Iterable) and not isinstance(returned, str) else []
        if len(ids) != count or not all(isinstance(id, str) and id in self._problems for id in ids):
            raise AblateError(
                f"Your {name}.next returned {repr(returned)[:80]}. Return a list with the ids of {count} training "
                f"problems, such as {next(iter(self._problems))!r}."
            )
        return [self._problems[id] for id in ids]

    def observe(self, config: Config, rollout: Rollout) -> dict[str, float]:
        if hasattr(self.code.function, "observe") and rollout.scored.any():
            self.call("observe", config.data.sampler_options, without_unscored(rollout))
        return {}
