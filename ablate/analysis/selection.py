"""Pick each objective's settings on a validation split. The other settings' test scores never reach the report."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from ablate.analysis.inference.intervals import Scores
from ablate.analysis.reading.columns import VALIDATION, Column, main_columns
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study, cells_with, unfinished
from ablate.analysis.words import listed
from ablate.system.errors import AblateError

MAX_OVERLAP = 0.05  # the share of a test benchmark's problems that may also be in the validation split


@dataclass(frozen=True)
class Selection:
    """The candidate settings of one objective on one model, their validation scores, and the best of them."""

    column: Column | None  # None where there was only one candidate, and it has no score
    candidates: dict[Variant, Scores | None]
    pick: Variant
    tried: int  # the number of candidates that competed


def select(study: Study, benchmark: str) -> tuple[Study, list[Selection], list[str]]:
    """Return a study of the best settings alone, how each was picked, and warnings. See `report --select-on`."""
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

    tried = sum(each.tried for each in selections)
    warnings = [f"Each objective is shown with the settings that scored best on {name} ({tried} tried in all)."]
    if provisional := dict.fromkeys(each.pick.objective for each in selections if _is_provisional(each, columns)):
        warnings.append(
            f"The pick for {listed(list(provisional))} is provisional: some candidates still lack seeds on the largest "
            f"evaluation of {name}."
        )
    used_to_select = [name]
    for other, share in _overlaps(study, columns).items():
        effect = "its scores are a little optimistic"
        if share > MAX_OVERLAP:
            used_to_select.append(other)
            effect = "it cannot test the picked settings, and is left out"
        warnings.append(f"{share:.1%} of the problems of {other} are in {name} too, so {effect}.")
    picked = [cell for selection in selections for cell in selection.pick.cells]
    warnings += unfinished([cell for cell in study.cells if cell not in picked], "cells of the other settings")
    return Study(picked, study.read_errors, used_to_select), selections, warnings


def _choose(study: Study, candidates: Sequence[Variant], columns: Sequence[Column]) -> Selection:
    """Pick the best candidate on the seeds that all have, so that none wins because its worst seed is missing."""
    first, name = candidates[0], columns[0].benchmark
    scored = [each for each in candidates if any(cells_with(each, [column]) for column in columns)]
    if not scored:
        if len(candidates) == 1:
            return Selection(None, {first: None}, first, tried=1)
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
    scores = {each: study.scores(each, [column], seeds) for each in candidates}
    means = {each: own.mean for each, own in scores.items() if own}
    return Selection(column, scores, max(means, key=means.__getitem__), tried=len(means))


def _is_provisional(selection: Selection, columns: Sequence[Column]) -> bool:
    if not selection.column or len(selection.candidates) == 1:
        return False
    larger = [column for column in columns if column.problems > selection.column.problems]
    return any(
        not scores or len(scores.seeds) < len(each.cells) or any(cells_with(each, [column]) for column in larger)
        for each, scores in selection.candidates.items()
    )


def _overlaps(study: Study, validation: Sequence[Column]) -> dict[str, float]:
    """Return, for each test benchmark, the share of its problems that are also in the validation split."""

    def keys(column: Column) -> set[int]:
        found = next(filter(None, (study.verdicts([cell], column) for cell in column.entries)), None)
        return set(found[0].keys.tolist()) if found else set()

    seen = {key for column in validation for key in keys(column)}
    tests = [each for each in main_columns(study.columns) if each not in validation and not study.is_validation(each)]
    return {each.benchmark: share for each in tests if (share := len(seen & keys(each)) / (len(keys(each)) or 1))}
