"""The stretches of a run within which its metrics mean the same. Harder problems in a later stage are no collapse."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ablate.config.timeline import Timeline
from ablate.store.collapse import MIN_ACCURACY, RECENT, Collapse, find_collapse, is_broken
from ablate.store.folder import Row

# A stage that changes one of these changes what the accuracy or the reward measures.
_MEASURED_BY = (
    "objective.source",
    "data.",
    "reward.",
    "train.max_new_tokens",
    "train.stop",
    "train.temperature",
    "anneal.train.temperature.",
)


@dataclass(frozen=True)
class Phase:
    """One or more stages, with the metrics of the steps that they have taken."""

    steps_before: int
    identity: Row  # that of a cell with the first of these stages, and the length of them all
    steps: Sequence[Row]

    @property
    def starts_fairly(self) -> bool:
        """Whether the problems of its first steps are a fair sample, and not perhaps the easiest."""
        return self.identity.get("data.sampler", "shuffle") in ("shuffle", "skip_solved")

    @property
    def has_fair_draws(self) -> bool:
        """Whether those of all its steps are. If not, a fall in accuracy may only show harder problems."""
        return self.starts_fairly and not any(row.get("skipped_problems") for row in self.steps)

    @property
    def may_explain_a_fall(self) -> bool:
        """Whether its problems or its rising temperature could lower the accuracy, and the policy looks sound."""
        if self.identity.get("anneal.train.temperature.to", 0) > self.identity.get("train.temperature", 1):
            return not is_broken([{"kl": row.get("kl")} for row in self.steps])  # entropy and length rise with it
        return not (self.has_fair_draws or is_broken(self.steps))

    def in_the_run(self, collapse: Collapse | None) -> Collapse | None:
        """Return a collapse that was found in these steps, dated within the whole run."""
        return collapse and replace(collapse, onset=collapse.onset + self.steps_before)


def phases(steps: Sequence[Row], identity: Row) -> list[Phase]:
    """Return the phases that have begun. There is always one."""
    first, *later = Timeline.of(identity).stages
    stages = [first, *(stage for stage in later if any(key.startswith(_MEASURED_BY) for key in stage.changes))]
    ends = [*(stage.first_step - 1 for stage in stages[1:]), identity.get("train.steps", 0)]
    found = []
    for stage, end in zip(stages, ends, strict=True):
        before = stage.first_step - 1
        own = steps[before:] if stage is stages[-1] else steps[before:end]
        if own or stage is first:
            found.append(Phase(before, {**stage.settings, "train.steps": end - before}, own))
    return found


def collapse_in(begun: Sequence[Phase], diverged: bool) -> Collapse | None:
    """Return the first collapse from which the run has not recovered, in that phase or in a later one."""
    for phase in begun:
        is_last = phase is begun[-1]
        found = find_collapse(phase.steps, phase.identity.get("train.prompts_per_step", 1), diverged and is_last)
        if found and not found.diverged and phase.may_explain_a_fall:
            continue
        if found and (is_last or not _has_recovered(phase.steps[: found.onset], begun[-1].steps[-RECENT:])):
            return phase.in_the_run(replace(found, diverged=diverged))
    return None


def _has_recovered(before: Sequence[Row], latest: Sequence[Row]) -> bool:
    """Return whether the accuracy is back above half of its level, or the run has gone on to SFT, which has none."""
    now = [row["accuracy"] for row in latest if row.get("accuracy") is not None]
    level = fmean(row.get("accuracy") or 0 for row in before[-RECENT:])
    return not now or fmean(now) > max(level / 2, MIN_ACCURACY)
