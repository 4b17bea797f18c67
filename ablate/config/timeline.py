"""A run from its first step to its last: the stages, and the learning rate and the annealed values of each step.

It is read from a cell's identity, and training follows it. So two cells whose timelines agree up to a step have taken
the same steps up to there.

The identity holds the first stage's settings under their own keys, with the whole run's length as `train.steps`. Each
later stage adds `then.N.after_step`, and under `then.N.` the settings in which it differs from the stage before.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

from ablate.config.keys import SETTINGS, neutral_values
from ablate.system.errors import AblateError

Settings = Mapping[str, Any]  # by dotted keys, as in an identity

RATE_STEPS = "train.schedule_steps"


@dataclass(frozen=True)
class Span:
    """The steps over which a schedule runs. They may reach beyond a stage, and beyond the run."""

    first_step: int
    steps: int

    @property
    def last_step(self) -> int:
        return self.first_step + self.steps - 1


@dataclass(frozen=True)
class Stage:
    """The steps that are taken under one set of settings."""

    first_step: int
    last_step: int
    settings: Settings  # without the lengths of the stage and of its schedules, and without `restart`
    changes: Settings  # from the stage before, with `restart`
    restart: tuple[str, ...]
    optimizer_age: int  # the steps that the optimiser has taken before this stage, in the units of the schedule
    spans: Mapping[str, Span]  # by the key that sets each one's length

    @property
    def steps(self) -> int:
        return self.last_step - self.first_step + 1

    @property
    def identity(self) -> dict[str, Any]:
        """The identity of a cell that has only this stage."""
        return {**self.settings, "train.steps": self.steps}

    @property
    def planned_end(self) -> int:
        """The last step of the learning rate's schedule, which a user's reward is told as the run's length."""
        return self.spans[RATE_STEPS].last_step if RATE_STEPS in self.spans else self.last_step

    def restart_at(self, step: int) -> tuple[str, ...]:
        """Return the parts that start afresh before this step."""
        return self.restart if step == self.first_step else ()

    @property
    def updates_per_step(self) -> int:
        return int(self.settings.get("train.minibatches", 1) * self.settings.get("train.updates_per_rollout", 1))

    @property
    def schedule_units_per_step(self) -> int:
        return self.updates_per_step if self.settings.get("train.schedule_unit") == "update" else 1

    def learning_rates_at(self, step: int) -> list[float]:
        """Return the rate of each of a step's updates."""
        units = self.schedule_units_per_step
        return [self._rate_at(self._position(step) + update % units) for update in range(self.updates_per_step)]

    def _position(self, step: int) -> int:
        """Return where a step begins, in the schedule's units and counting from 1 at the optimiser's start."""
        return self.optimizer_age + (step - self.first_step) * self.schedule_units_per_step + 1

    def _rate_at(self, position: int) -> float:
        """Return the rate at a position. A decay would reach 0 just after its last one."""
        peak, schedule = float(self.settings["train.learning_rate"]), self.settings["train.schedule"]
        warmup = max(int(self.settings["train.warmup_steps"]), 1)
        delay = 1 if self.settings.get("train.warmup_from_zero") and self.settings["train.warmup_steps"] else 0
        if position < warmup + delay:
            return peak * (position - delay) / warmup
        if schedule == "constant":
            return peak
        span = self.spans[RATE_STEPS]
        end = self._position(span.last_step + 1)
        left, whole = end - position, end - max(warmup + delay, self._position(span.first_step))
        return peak * left / whole if schedule == "linear" else peak * (1 - math.cos(math.pi * left / whole)) / 2

    def annealed_at(self, step: int) -> dict[str, float]:
        """Return the step's value of each annealed setting."""
        values = {}
        for key, (start, end, schedule) in _annealings(self.settings).items():
            span = self.spans[f"anneal.{key}.steps"]
            done = 1.0 if step >= span.last_step else (step - span.first_step) / (span.steps - 1)
            done = (1 - math.cos(math.pi * done)) / 2 if schedule == "cosine" else done
            values[key] = (1 - done) * start + done * end
        return values


@dataclass(frozen=True)
class Timeline:
    """A run's stages. One that would change nothing is part of the stage before it."""

    stages: tuple[Stage, ...]

    @classmethod
    def of(cls, identity: Settings) -> "Timeline":
        """Read a cell's identity."""
        first: dict[str, Any] = {}
        later: dict[int, dict[str, Any]] = defaultdict(dict)
        for key, value in identity.items():
            if key.startswith("then."):
                _, number, own_key = key.split(".", 2)
                later[int(number)][own_key] = value
            else:
                first[key] = value
        changes = [later[number] for number in sorted(later)]
        bounds = [0, *(stage.pop("after_step") for stage in changes), first.get("train.steps", 0)]
        stages = accumulate(changes, _changed, initial=first)
        lengths = [last - before for before, last in pairwise(bounds)]
        return cls.of_stages([{**stage, "train.steps": steps} for stage, steps in zip(stages, lengths, strict=True)])

    @classmethod
    def of_stages(cls, identities: Sequence[Settings]) -> "Timeline":
        """Join stages, each of which is given as the identity of a cell that has only that one."""
        stages: list[Stage] = []
        for given, stage, usual in zip(identities, *_with_usual_spans(identities), strict=True):
            spans = {key: replace(span, steps=given.get(key) or span.steps) for key, span in usual.items()}
            stage = replace(stage, spans=spans)
            if RATE_STEPS in spans:
                _check_schedule(stage, stages[-1] if stages else stage)
            if stages and not stage.changes and spans == stages[-1].spans:
                stages[-1] = replace(stages[-1], last_step=stage.last_step)
            else:
                stages.append(stage)
        return cls(tuple(stages))

    @property
    def steps(self) -> int:
        return self.stages[-1].last_step

    def identity(self) -> dict[str, Any]:
        """Return the identity, which is the same however the stages were written."""
        _, usual_spans = _with_usual_spans([{**stage.identity, "restart": stage.restart} for stage in self.stages])
        stated = [
            {**stage.settings, **{key: span.steps for key, span in stage.spans.items() if span != usual[key]}}
            for stage, usual in zip(self.stages, usual_spans, strict=True)
        ]
        identity = {**stated[0], "train.steps": self.steps}
        for number, (stage, (before, own)) in enumerate(zip(self.stages[1:], pairwise(stated), strict=True)):
            changes = {"after_step": stage.first_step - 1, **_differences(before, own, stage.restart)}
            identity |= {f"then.{number}.{key}": value for key, value in changes.items()}
        return identity

    def number_at(self, step: int) -> int:
        """Return the index of a step's stage. The last one also stands for any later step."""
        return min(bisect_left(self.stages, step, key=lambda stage: stage.last_step), len(self.stages) - 1)

    def stage_at(self, step: int) -> Stage:
        return self.stages[self.number_at(step)]

    def steps_shared_with(self, other: "Timeline", reads_length: bool = False) -> int:
        """Return how many first steps are the same in both. With `reads_length`, a reward follows `planned_end`."""
        shared = 0
        while shared < min(self.steps, other.steps):
            first = shared + 1
            ours, theirs = self.stage_at(first), other.stage_at(first)
            if _differences(ours.settings, theirs.settings) or ours.restart_at(first) != theirs.restart_at(first):
                break
            if reads_length and _has_own_reward(ours.settings) and ours.planned_end != theirs.planned_end:
                break
            shared = min(ours.last_step, theirs.last_step)
            for step in range(first, shared + 1) if ours.spans != theirs.spans else ():
                has_same_rate = ours.learning_rates_at(step) == theirs.learning_rates_at(step)
                if not has_same_rate or ours.annealed_at(step) != theirs.annealed_at(step):
                    return step - 1
        return shared


def _check_schedule(stage: Stage, before: Stage) -> None:
    """Refuse a stage through which the learning rate's schedule cannot run."""
    span = stage.spans[RATE_STEPS]
    if span.last_step < stage.last_step:
        raise AblateError(
            f"{RATE_STEPS}={span.steps} ends the schedule at step {span.last_step}, and training goes on to step "
            f"{stage.last_step}. Raise it, or set it to null."
        )
    is_decaying = span.first_step < stage.first_step and stage.settings["train.schedule"] != "constant"
    if is_decaying and stage.schedule_units_per_step != before.schedule_units_per_step:
        raise AblateError(
            f"The learning rate's decay counts updates, and from step {stage.first_step} on a step has another number "
            "of them, so the rate would jump. Add restart=[optimizer] there, or use train.schedule_unit=step."
        )


def _with_usual_spans(identities: Sequence[Settings]) -> tuple[list[Stage], list[dict[str, Span]]]:
    """Return the stages without their spans, and the spans that their schedules have unless a length is given.

    A schedule runs on through every stage that leaves it as it is.
    """
    stages: list[Stage] = []
    first_steps: list[dict[str, int]] = []  # of each stage's schedules
    last_steps: dict[tuple[str, int], int] = {}  # of each schedule, by its key and its first step
    for identity in identities:
        stage = _following(stages[-1] if stages else None, identity)
        running = _schedules(stages[-1].settings) if stages else {}
        starts = {}
        for key, schedule in _schedules(stage.settings).items():
            is_restarted = key == RATE_STEPS and "optimizer" in stage.restart
            starts[key] = (
                first_steps[-1][key] if running.get(key) == schedule and not is_restarted else stage.first_step
            )
            last_steps[key, starts[key]] = stage.last_step
        stages.append(stage)
        first_steps.append(starts)
    spans = [
        {key: Span(first, last_steps[key, first] - first + 1) for key, first in starts.items()}
        for starts in first_steps
    ]
    return stages, spans


def _following(before: Stage | None, identity: Settings) -> Stage:
    """Return the stage that follows another, without its spans."""
    lengths = {"train.steps", RATE_STEPS, *(f"anneal.{key}.steps" for key in _annealings(identity))}
    settings = {key: value for key, value in identity.items() if key not in {*lengths, "restart"}}
    steps = identity.get("train.steps", 0)
    if not before:
        return Stage(1, steps, settings, changes={}, restart=(), optimizer_age=0, spans={})
    has_other_optimizer = settings.get("train.optimizer") != before.settings.get("train.optimizer")
    restart = tuple(sorted({*identity.get("restart", ()), *(["optimizer"] if has_other_optimizer else [])}))
    optimizer_age = before.optimizer_age + before.steps * before.schedule_units_per_step
    return Stage(
        first_step=before.last_step + 1,
        last_step=before.last_step + steps,
        settings=settings,
        changes=_differences(before.settings, settings, restart),
        restart=restart,
        optimizer_age=0 if "optimizer" in restart else optimizer_age,
        spans={},
    )


def _schedules(settings: Settings) -> dict[str, object]:
    """Return what defines each schedule, by the key that sets its length. A user's reward may be one too."""
    schedules: dict[str, object] = {f"anneal.{key}.steps": ends for key, ends in _annealings(settings).items()}
    schedule = settings.get("train.schedule", "constant")
    if schedule != "constant" or _has_own_reward(settings):
        schedules[RATE_STEPS] = schedule
    return schedules


def _has_own_reward(settings: Settings) -> bool:
    return bool(settings.get("reward.functions") or settings.get("reward.verifier"))


def _annealings(settings: Settings) -> dict[str, tuple[float, float, str]]:
    """Return each annealed setting's first value, its last value and its schedule."""
    keys = [key[len("anneal.") : -len(".to")] for key in settings if key.startswith("anneal.") and key.endswith(".to")]
    return {
        key: (
            settings[key] if key in settings else neutral_values()[key],
            settings[f"anneal.{key}.to"],
            settings.get(f"anneal.{key}.schedule", "linear"),
        )
        for key in keys
    }


def _differences(before: Settings, after: Settings, restart: Sequence[str] = ()) -> dict[str, Any]:
    """Return the settings that have changed. One that has left the identity gets its neutral value, or else null."""
    before, after = _with_null_options_named(before), _with_null_options_named(after)
    changed = [key for key in {**before, **after} if before.get(key) != after.get(key)]
    changes = {key: after[key] if key in after else neutral_values().get(key) for key in changed}
    return changes | ({"restart": list(restart)} if restart else {})


def _with_null_options_named(settings: Settings) -> Settings:
    """Tell a user's option that is null from one that is left out, for which the function has its own default."""
    return {key: "null" if value is None and key not in SETTINGS else value for key, value in settings.items()}


def _changed(before: Settings, changes: Settings) -> dict[str, Any]:
    """Undo `_differences`."""
    neutral = neutral_values()
    left = {key for key, value in changes.items() if value is None or value == neutral.get(key)}
    settings = {**before, "restart": [], **changes}
    return {key: value for key, value in settings.items() if key not in left}
