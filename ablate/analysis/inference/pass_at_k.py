"""pass@k against k, with paired tests. Training can raise pass@1 by only sharpening what the model could do already."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ablate.analysis.inference.comparisons import Comparison, correct_p_values
from ablate.analysis.inference.intervals import BenchmarkScores, Estimate, SeedScores, accuracy, difference
from ablate.analysis.reading.columns import Column
from ablate.analysis.reading.outcomes import Marks
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study, cells_with
from ablate.evaluation.scores import pass_at


@dataclass(frozen=True)
class PassAtK:
    """A variant's chance of a right answer among k samples, on one evaluation."""

    variant: Variant
    column: Column
    seeds: int
    by_k: dict[int, Estimate]
    marks: Marks


def pass_at_k_curves(study: Study) -> list[PassAtK]:
    found = []
    for column in study.columns:
        for variant in study.variants:
            if by_k := {k: scores for k in _ks(column) if (scores := _scores(study, variant, column, k))}:
                estimates = {k: accuracy(scores) for k, scores in by_k.items()}
                found.append(PassAtK(variant, column, len(by_k[1].seeds), estimates, study.marks(variant, [column])))
    return found


def pass_at_k_tests(study: Study, comparisons: Sequence[Comparison]) -> list[Comparison]:
    """Repeat each comparison on a single evaluation for each k above 1. They are corrected as one family."""

    def at_each_k(test: Comparison) -> Iterator[Comparison]:
        for k in _ks(test.columns[0])[1:] if len(test.columns) == 1 else ():
            first, second = (
                _scores(study, variant, test.columns[0], k, [run.seed for run in side.judged])
                for variant, side in zip((test.first, test.second), test.sides, strict=True)
            )
            if first and second:
                gap, p = difference(first, second)
                yield replace(test, gap=gap, p=p, p_corrected=1.0, overall=False, k=k)

    return correct_p_values([each for test in comparisons for each in at_each_k(test)], lambda each: True)


def _ks(column: Column) -> list[int]:
    """Return the powers of two up to the number of samples, and that number. One sample makes no curve."""
    samples = column.settings["samples"] or 1
    return sorted({2**power for power in range(samples.bit_length())} | {samples}) if samples > 1 else []


def _scores(study: Study, variant: Variant, column: Column, k: int, seeds: Sequence[int] = ()) -> SeedScores | None:
    cells = [cell for cell in cells_with(variant, [column]) if not seeds or cell.seed in seeds]
    if not (verdicts := study.verdicts(cells, column)):
        return None
    if k == 1:
        return study.scores(variant, [column], seeds)
    samples = verdicts[0].correct.shape[1]
    chances = np.array([pass_at(k, samples, right) for right in range(samples + 1)])
    by_problem = np.array([chances[each.correct.sum(1)] for each in verdicts])
    benchmark = BenchmarkScores.of(by_problem, verdicts[0].keys)
    return SeedScores(tuple(cell.seed for cell in cells), (benchmark,), one_model=not variant.trains)
