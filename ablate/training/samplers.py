"""Samplers choose a step's problems by how earlier steps went. Without one, the schedule alone does."""

import json
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Protocol

from ablate.config.samplers import retirement_rate
from ablate.config.schema import Config
from ablate.objectives.batch import Rollout
from ablate.tasks.problems import Problem
from ablate.training.schedule import Schedule


class Remembering(Protocol):
    """A part whose state lives on rank 0."""

    def snapshot(self) -> bytes:
        """Return the present state, which later calls leave as it is."""
        ...

    def restore(self, snapshot: bytes) -> None: ...


class Sampler(Remembering, Protocol):
    """What a step asks of whatever chooses its problems."""

    def draw(self, config: Config, step: int, first_group: int = 0) -> list[Problem]:
        """Return a round of problems. `first_group` is how many the step has drawn before."""
        ...

    def observe(self, config: Config, rollout: Rollout) -> dict[str, float]:
        """Take note of a whole step, and return any metrics of it."""
        ...


@dataclass
class Retirements:
    """Which problems are solved, and how often the schedule has passed over one. It may outlast a stage."""

    ids: set[str] = field(default_factory=set)
    skipped: int = 0


class SkipSolved:
    """Follows the schedule, but passes over each problem that some group has solved, as ScaleRL does.

    Once too few are left for a step, all come back.
    """

    def __init__(self, schedule: Schedule, retired: Retirements) -> None:
        self._schedule, self._retired = schedule, retired
        self._skipped_before = 0  # this step

    def draw(self, config: Config, step: int, first_group: int = 0) -> list[Problem]:
        schedule, retired = self._schedule, self._retired
        if first_group:
            left = [problem for problem in schedule.problems if problem.id not in retired.ids]
            return replace(schedule, problems=left).refills_at(step, first_group)
        if len(schedule.problems) - len(retired.ids) < schedule.prompts_per_step:
            retired.ids.clear()
        self._skipped_before, drawn = retired.skipped, list[Problem]()
        positions = count(schedule.first_position(step) + retired.skipped)
        while len(drawn) < schedule.prompts_per_step:
            problem = schedule.problem_at(next(positions))
            if problem.id in retired.ids:
                retired.skipped += 1
            else:
                drawn.append(problem)
        return drawn

    def observe(self, config: Config, rollout: Rollout) -> dict[str, float]:
        retired, scored = self._retired, rollout.scored
        pass_rates = ((rollout.correct & scored).sum(dim=1).double() / scored.sum(dim=1)).tolist()  # NaN retires none
        for problem_id, pass_rate in zip(rollout.problem_ids, pass_rates, strict=True):
            if pass_rate >= retirement_rate(config):
                retired.ids.add(problem_id)
        return {
            "retired_share": len(retired.ids) / len(self._schedule.problems),
            "skipped_problems": retired.skipped - self._skipped_before,
        }

    def snapshot(self) -> bytes:
        """Return the retired problems by their positions, since their ids are no part of the cell's identity."""
        problems, retired = self._schedule.problems, self._retired
        positions = [position for position, problem in enumerate(problems) if problem.id in retired.ids]
        return json.dumps({"retired": positions, "skipped": retired.skipped}).encode()

    def restore(self, snapshot: bytes) -> None:
        stored = json.loads(snapshot)
        self._retired.ids = {self._schedule.problems[position].id for position in stored["retired"]}
        self._retired.skipped = stored["skipped"]
