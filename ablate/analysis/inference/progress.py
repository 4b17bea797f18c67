"""Accuracy in the course of training, from the evaluations of `eval.every`. Step 0 is the untrained model's."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from ablate.analysis.inference.intervals import Estimate, accuracy
from ablate.analysis.inference.training_curves import cumulative_tokens
from ablate.analysis.reading.cells import Cell
from ablate.analysis.reading.columns import Column, columns
from ablate.analysis.reading.outcomes import Marks
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study
from ablate.store.folder import Row

_MODEL_AND_PROMPT = ("model.path", "model.revision", "model.dtype", "prompt.")


@dataclass(frozen=True)
class StepAccuracy:
    """A variant's accuracy after one step."""

    step: int
    tokens: float | None  # generated so far, the mean over seeds. None if it trains without rollouts
    seeds: int
    accuracy: Estimate
    marks: Marks


@dataclass(frozen=True)
class Progress:
    """A variant's accuracy on one evaluation, at each step that all its evaluated seeds have."""

    variant: Variant
    column: Column
    points: list[StepAccuracy]


def progress(study: Study) -> list[Progress]:
    """Return a curve for each trained variant and each evaluation that it has had during training."""
    # Each step stands in as a cell, so that the rule for sharing a column is the tables' own.
    at_step = {
        replace(cell, evaluations=tuple(entries)): (cell, step)
        for variant in study.everything
        for cell in variant.cells
        for step, entries in _by_step(cell).items()
    }
    found = []
    names = {column.benchmark: column.display_name for column in study.columns}
    for column in columns(list(at_step)) if any(cell.step_evaluations for cell in study.cells) else ():
        column = replace(column, display_name=names.get(column.benchmark))
        entries: dict[int, dict[Cell, Row]] = defaultdict(dict)
        for each, entry in column.entries.items():
            entries[at_step[each][1]][at_step[each][0]] = entry
        by_step = {step: replace(column, entries=own) for step, own in sorted(entries.items())}
        for variant in study.variants:
            cells = [x for x in variant.cells if any("step" in own.get(x, ()) for own in entries.values())]
            if variant.trains and cells and (points := list(_step_accuracies(study, variant, cells, by_step))):
                found.append(Progress(variant, column, [*_start(study, variant, by_step.get(0), points[0]), *points]))
    return found


def _by_step(cell: Cell) -> dict[int, list[Row]]:
    """Return a cell's evaluations by their step. Those at the end count too, unless the last step has them already."""
    found: dict[int, list[Row]] = defaultdict(list)
    for entry in cell.step_evaluations:
        found[entry["step"]].append(entry)
    last = found[len(cell.metrics)]
    last += [entry for entry in cell.evaluations if entry.get("key") not in {each["key"] for each in last}]
    return found


def _step_accuracies(
    study: Study, variant: Variant, cells: Sequence[Cell], by_step: dict[int, Column]
) -> Iterator[StepAccuracy]:
    for step, column in by_step.items():
        if all(cell in column.entries for cell in cells):
            seeds = [cell.seed for cell in cells]
            scores = study.scores(variant, [column], seeds)
            assert scores
            totals = [spent[step - 1] for spent in map(cumulative_tokens, cells) if len(spent) >= step]
            tokens = fmean(totals) if len(totals) == len(cells) else None
            yield StepAccuracy(step, tokens, len(cells), accuracy(scores), study.marks(variant, [column], seeds))


def _start(study: Study, variant: Variant, column: Column | None, later: StepAccuracy) -> Iterator[StepAccuracy]:
    """Yield the accuracy of the untrained model, if one has the variant's weights and prompts."""
    for base in study.everything if column else ():
        shared = [key for key in base.settings if key.startswith(_MODEL_AND_PROMPT)]
        is_its_start = base.model == variant.model and all(base.settings[k] == variant.settings.get(k) for k in shared)
        if column and not base.trains and is_its_start and (scores := study.scores(base, [column])):
            tokens = None if later.tokens is None else 0.0
            yield StepAccuracy(0, tokens, len(scores.seeds), accuracy(scores), study.marks(base, [column]))
            return
