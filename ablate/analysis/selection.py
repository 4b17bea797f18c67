"""Pick each objective's settings on a validation split. The other settings' test scores never reach the report."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ablate.analysis.inference.intervals import SeedScores
from ablate.analysis.reading.columns import VALIDATION, Column, main_columns
from ablate.analysis.reading.stages import without_stage
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study, cells_with, unfinished
from ablate.analysis.words import listed
from ablate.config.keys import CONTROLS
from ablate.system.errors import AblateError


@dataclass(frozen=True)
class Selection:
    """The candidate settings of one objective on one model, their validation scores, and the best of them."""

    column: Column | None  # None where there was only one candidate, and it has no score
    candidates: dict[Variant, SeedScores | None]
    pick: Variant
    tried: int  # the number of candidates that competed


def select(study: Study, benchmark: str, keys: Sequence[str] = ()) -> tuple[Study, list[Selection], list[str]]:
    """Return a study of the best settings alone, how each was picked, and warnings. See `report --select-on`.

    With `keys`, only those are tuned, and each value of any other setting keeps a row of its own.
    """
    present = list(dict.fromkeys(column.benchmark for column in study.columns))
    names = [name for name in (VALIDATION if benchmark == "validation" else [benchmark]) if name in present]
    if not names:
        raise AblateError(
            f"No cell has been evaluated on {benchmark}, only on: {', '.join(present) or 'nothing'}. "
            "Run the sweep again with eval=validation, which evaluates without training again."
        )
    name = names[0]
    columns = [column for column in study.columns if column.benchmark == name]
    selections = [_choose(study, candidates, columns) for candidates in _rivals(study, keys)]

    tried = sum(each.tried for each in selections)
    warnings = [f"Each objective is shown with the settings that scored best on {name} ({tried} tried in all)."]
    if provisional := dict.fromkeys(each.pick.objective for each in selections if _is_provisional(each, columns)):
        warnings.append(
            f"The pick for {listed(list(provisional))} is provisional: some candidates still lack seeds on the largest "
            f"evaluation of {name}."
        )
    used_to_select = [name]
    for other, share in _overlaps(study, columns).items():
        used_to_select.append(other)
        warnings.append(
            f"{share:.1%} of the problems of {other} are in {name} too, so it cannot test the picked settings, and is "
            "left out."
        )
    picked = [cell for selection in selections for cell in selection.pick.cells]
    warnings += unfinished([cell for cell in study.cells if cell not in picked], "cells of the other settings")
    warnings += [*_tuned_controls(selections), *_edges(selections)]
    narrowed = Study(picked, study.read_errors, used_to_select)
    narrowed.tuning_runs = {
        selection.pick.cells[0]: [run for tried in selection.candidates for run in study.side(tried, [column]).runs]
        for selection in selections
        if (column := selection.column) and len(selection.candidates) > 1
    }
    chosen = {each.pick.cells[0]: each.pick.swept for each in selections}  # they stand beside each row of a table
    variants = [replace(each, shown={**each.shown, **chosen[each.cells[0]]}) for each in narrowed.variants]
    return narrowed.showing(variants), selections, warnings


def _rivals(study: Study, keys: Sequence[str]) -> list[list[Variant]]:
    """Return the groups of variants among which one is picked."""
    swept = sorted({key for variant in study.variants for key in variant.swept})
    if unknown := [key for key in keys if key not in swept]:
        raise AblateError(
            f"--select-keys names {unknown[0]}, in which no objective's cells differ. "
            f"Choose from: {', '.join(swept) or 'nothing, since no setting is swept'}."
        )
    if "train.prompts_per_step" in keys:  # with one epoch, the steps follow from it
        keys = [*keys, "train.steps"]
    groups: dict[str, list[Variant]] = defaultdict(list)
    for variant in study.variants:
        kept = {key: value for key, value in variant.swept.items() if keys and key not in keys}
        groups[repr((variant.model, variant.objective, kept))].append(variant)
    return list(groups.values())


def _tuned(selection: Selection) -> dict[str, list[Any]]:
    """Return the values that each tuned setting had among the candidates with a score."""
    scored = [each for each, scores in selection.candidates.items() if scores]
    values = {key: [each.swept[key] for each in scored if key in each.swept] for key in selection.pick.swept}
    return {key: own for key, own in values.items() if len(set(map(repr, own))) > 1}


def _tuned_controls(selections: Sequence[Selection]) -> Iterator[str]:
    keys = dict.fromkeys(key for selection in selections for key in _tuned(selection))
    if tuned := [key for key in keys if without_stage(key) in CONTROLS]:
        yield (
            f"The pick also chose {listed(tuned)}, so the report no longer compares its values. "
            "To keep them as rows, name what to "
            "tune, as in --select-keys train.learning_rate."
        )


def _edges(selections: Sequence[Selection]) -> Iterator[str]:
    """Yield a warning for each setting whose best value may lie beyond those that were tried. None lies below 0."""
    found: dict[tuple[str, str, float], list[str]] = defaultdict(list)
    for selection in selections:
        for key, values in _tuned(selection).items():
            picked, numbers = selection.pick.swept[key], [each for each in values if type(each) in (int, float)]
            if (
                without_stage(key) not in CONTROLS
                and len(numbers) > 1
                and picked
                and picked in (min(numbers), max(numbers))
            ):
                side = "largest" if picked == max(numbers) else "smallest"
                found[key, side, picked].append(f"{selection.pick.objective} on {selection.pick.model}")
    for (key, side, value), names in found.items():
        yield (
            f"The pick for {listed(list(dict.fromkeys(names)))} is at the edge of the grid: {key}={value} is the "
            f"{side} that was tried. Try one beyond it, or the comparison may be unfair."
        )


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
