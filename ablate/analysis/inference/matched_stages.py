"""What is set against what, where one of two rows has stages or is a fork."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ablate.analysis.reading.names import changed_parts
from ablate.analysis.reading.stages import CellStage
from ablate.analysis.reading.variants import EXPLAINED_BY, Variant


@dataclass(frozen=True)
class MatchedDifference:
    """A setting in which two rows differ, with the key under which each row has it."""

    key: str
    first_key: str
    second_key: str


def matched_differences(first: Variant, second: Variant) -> Iterator[MatchedDifference]:
    """Yield what differs besides the rows' definitions. RL is set against RL and SFT against SFT, where each begins."""
    if not (first.stages and second.stages):
        return
    ours, theirs = ({stage.learns_from: stage for stage in reversed(variant.stages)} for variant in (first, second))
    matches = [(stage, theirs[kind]) for kind, stage in ours.items() if kind in theirs]
    for one, other in matches or [(first.stages[0], second.stages[0])]:
        own_values, other_values = _values(first, one), _values(second, other)
        modified = {key for stage in (one, other) for key in changed_parts(stage.objective, stage.settings)}
        keys = [key for key, value in own_values.items() if other_values.get(key, value) != value]
        for key in keys:
            is_definition = key.startswith(("objective.", "anneal.")) and key not in modified
            is_own_kind = key.startswith("train.") and one.source != other.source
            causes = [
                cause for cause in keys if cause not in EXPLAINED_BY and cause.startswith(EXPLAINED_BY.get(key, ()))
            ]
            if not (is_definition or is_own_kind or causes):
                yield MatchedDifference(key, one.key_for(key), other.key_for(key))


def share_steps(first: Variant, second: Variant) -> bool:
    """Return whether the runs of one seed begin with the same steps, and so with the same luck."""
    return first.timeline.steps_shared_with(second.timeline) > 0


def forked_seeds(first: Variant, second: Variant) -> set[int]:
    """Return the seeds to which a comparison with a fork keeps, or none if it takes all.

    Against the mean of other seeds, the luck of the steps before the fork would pass for its effect.
    """
    is_forked = (first.is_fork or second.is_fork) and share_steps(first, second)
    return first.seeds & second.seeds if is_forked else set()


def _values(variant: Variant, stage: CellStage) -> dict[str, Any]:
    """Return a stage's settings, with the steps of all the row's stages of its kind."""
    alike = [other for other in variant.stages if other.learns_from == stage.learns_from]
    steps = sum(other.last_step + 1 - other.first_step for other in alike)
    return {**stage.settings, "train.steps": steps}
