"""Pick each objective's settings on a validation split. The others' test scores never reach the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from ablate.analysis.inference.intervals import Scores
from ablate.analysis.reading.columns import VALIDATION, Column, main_columns
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study, cells_with, unfinished
from ablate.analysis.words import listed
from ablate.system.errors import AblateError

MAX_OVERLAP = 0.05  # of a test's problems may also be in the validation split, with a caution


@dataclass(frozen=True)
class Selection:
    column: Column | None  # None where there was only one candidate, and it has no score
    candidates: dict[Variant, Scores | None]
    pick: Variant

    @property
    def tried(self) -> int:
        return sum(scores is not None for scores in self.candidates.values()) or 1


def select(study: Study, benchmark: str) -> tuple[Study, list[Selection], list[str]]:
    """`validation` also stands for the toy task's own split, where the sweep has that alone."""
    present = list(dict.fromkeys(column.benchmark for column in study.columns))
    names = [name for name in (VALIDATION if benchmark == "validation" else [benchmark]) if name in present]
    if not names:
        raise AblateError(
            f"No cell has been evaluated on {benchmark}, only on: {', '.join(present) or 'nothing'}. "
            "Run the sweep again with eval=validation, which evaluates without training again."
        )
    name = names[0]
    columns = [column for column in study.columns if column.benchmark == name]
    groups = groupby(study.variants, lambda variant: (variant.model, variant.objective))
    selections = [_choose(study, list(candidates), columns) for _, candidates in groups]

    warnings = [
        f"Each objective is shown with its best settings on {name}, of {sum(c.tried for c in selections)} in all."
    ]
    if provisional := [each.pick.objective for each in selections if _is_provisional(each, columns)]:
        warnings.append(
            f"The pick for {listed(list(dict.fromkeys(provisional)))} is provisional: not every candidate has all its seeds "
            f"on the fullest evaluation of {name}."
        )
    used_to_select = [name]
    for other, share in _overlaps(study, columns).items():
        effect = "its scores are a little optimistic"
        if share > MAX_OVERLAP:
            used_to_select.append(other)
            effect = "it is no test of the picks, and is left out"
        warnings.append(f"{share:.1%} of the problems of {other} are in {name} too, so {effect}.")
    picked = [cell for selection in selections for cell in selection.pick.cells]
    warnings += unfinished([cell for cell in study.cells if cell not in picked], "cells of the other settings")
    return Study(picked, study.read_errors, used_to_select), selections, warnings


def _choose(study: Study, candidates: Sequence[Variant], columns: Sequence[Column]) -> Selection:
    """On the seeds that all candidates have, so that none wins by the absence of its worst."""
    first, name = candidates[0], columns[0].benchmark
    scored = [each for each in candidates if any(cells_with(each, [column]) for column in columns)]
    if not scored:
        if len(candidates) == 1:
            return Selection(None, {first: None}, first)
        raise AblateError(
            f"None of the {len(candidates)} settings of {first.objective} on {first.model} has a score on {name}. "
            f"Run their sweep again with eval={name}, which evaluates without training again."
        )
    shared = [column for column in columns if all(cells_with(each, [column]) for each in scored)]
    if not shared:
        raise AblateError(
            f"The settings of {first.objective} on {first.model} were validated in different ways: "
            f"{'; '.join(column.name for column in columns)}. Evaluate them all in one of these."
        )
    column = max(shared, key=lambda each: each.problems)
    seeds = set.intersection(*({cell.seed for cell in cells_with(each, [column])} for each in scored))
    samples = {each: study.scores(each, [column], seeds) for each in candidates}
    means = {each: scores.mean for each, scores in samples.items() if scores}
    return Selection(column, samples, max(means, key=means.__getitem__))


def _is_provisional(selection: Selection, columns: Sequence[Column]) -> bool:
    if not selection.column or len(selection.candidates) == 1:
        return False
    fuller = [column for column in columns if column.problems > selection.column.problems]
    return any(
        not scores or len(scores.seeds) < len(each.cells) or any(cells_with(each, [column]) for column in fuller)
        for each, scores in selection.candidates.items()
    )


def _overlaps(study: Study, validation: Sequence[Column]) -> dict[str, float]:
    """By test benchmark, the share of its problems that are validated on."""

    def keys(column: Column) -> set[int]:
        found = next(filter(None, (study.verdicts([cell], column) for cell in column.entries)), None)
        return set(found[0].keys.tolist()) if found else set()

    seen = {key for column in validation for key in keys(column)}
    tests = [each for each in main_columns(study.columns) if each not in validation and not study.is_validation(each)]
    return {each.benchmark: share for each in tests if (share := len(seen & keys(each)) / each.problems)}
