"""Split the gain over the untrained model into better answer formatting and better answers."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ablate.analysis.inference.comparisons import Comparison
from ablate.analysis.reading.verdicts import same_problems
from ablate.analysis.study import Study


@dataclass(frozen=True)
class Gain:
    """A trained variant's gain over the untrained model, split by whether the grader could extract an answer."""

    comparison: Comparison  # trained minus untrained
    readable: float  # from problems on which the grader finds an answer on one side only
    right: float  # from those on which it finds one on both. The two add up to the gap
    readable_before: float  # the share of answers in which it finds one
    readable_after: float


def gains(study: Study, comparisons: Sequence[Comparison]) -> list[Gain]:
    mixed = [each for each in comparisons if each.first.trains != each.second.trains]
    over_base = [each.seen_from(each.first if each.first.trains else each.second) for each in mixed]
    return [gain for each in over_base if (gain := _gain(study, each))]


def _gain(study: Study, comparison: Comparison) -> Gain | None:
    """Pair each trained answer to a problem with each untrained one. A verifier or a game extracts none to go by."""
    parts = []
    for column in comparison.columns:
        after, before = (
            study.verdicts([cell for cell in variant.cells if cell.seed in {run.seed for run in side.judged}], column)
            for variant, side in zip((comparison.first, comparison.second), comparison.sides, strict=True)
        )
        if column.settings["verifier"] or column.settings["env"]:
            return None
        if not after or not before or not same_problems([*after, *before]):
            return None
        right, was_right = (np.mean([each.correct for each in side], axis=(0, 2)) for side in (after, before))
        found, was_found = (np.mean([each.readable for each in side], axis=(0, 2)) for side in (after, before))
        readable = right * (1 - was_found) - was_right * (1 - found)
        parts.append([each.mean() for each in (readable, right * was_found - was_right * found, was_found, found)])
    return Gain(comparison, *map(float, np.mean(parts, axis=0)))
