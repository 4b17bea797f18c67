"""A sweep's results, training curves and comparisons as tidy pandas frames."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ablate.analysis.inference.comparisons import compare, describe
from ablate.analysis.inference.pass_at_k import pass_at_k_curves, pass_at_k_tests
from ablate.analysis.inference.progress import progress
from ablate.analysis.inference.training_curves import WINDOW, lines_by_model
from ablate.analysis.reading.cells import Cell
from ablate.analysis.reading.health import cell_health
from ablate.analysis.study import Study
from ablate.config.timeline import Timeline
from ablate.store.folder import Row
from ablate.system.errors import AblateError
from ablate.system.progress import warn

Folder = str | PathLike[str]
Folders = Folder | Iterable[Folder]  # several make one study, in which a cell that is in two counts once

_ROW: dict[str, type] = dict.fromkeys(["model", "variant", "evaluation"], str)
_NAMES = ("cell", "model", "objective", "variant", "seed", "state")
_RESULTS = (
    *("benchmark", "evaluation", "accuracy", "correct", "n", "problems", "partial", "truncated", "unanswered"),
    *("timeouts", "errors", "temperature", "max_new_tokens", "samples", "shots", "grader_version", "file"),
    *("health", "top_p", "overlap"),
)
_COMPARISONS = {
    **dict.fromkeys(["model", "variant", "against", "evaluation"], str),
    **{"overall": bool, "seeds": int, "seeds_against": int},
    **dict.fromkeys(["difference", "difference_low", "difference_high", "p", "p_corrected"], float),
    **dict.fromkeys(["verdict", "also_differs_in", "health", "sentence"], str),
}


def load_results(folder: Folders = "outputs", *more: Folder) -> pd.DataFrame:
    """Return a row for each evaluation of each cell. A cell without any gets one row, whose accuracy is NaN.

    Rows are seeds of one experiment if they agree in `model`, `variant` and `evaluation`. Accuracy runs from 0 to 1.
    """
    study = _study(folder, *more)

    def results(cell: Cell) -> list[Row]:
        found = [
            {**column.entries[cell], "evaluation": column.name, "shots": column.settings["shots"]}
            | {"top_p": column.settings["top_p"]}
            | {"health": cell_health(cell, [column]).summary, "overlap": column.entries[cell].get("overlap", 0)}
            for column in study.columns
            if cell in column.entries
        ]
        return [{key: row.get(key) for key in _RESULTS} for row in found] or [{"health": cell.health().summary}]

    return _frame(study, results, _RESULTS).astype({"accuracy": float})


def load_curves(folder: Folders = "outputs", *more: Folder) -> pd.DataFrame:
    """Return a row for each step of each cell, with every metric unsmoothed. A metric that was not logged is NaN.

    `stage` counts a cell's stages from 1, and so shows where a fork begins.
    """
    study = _study(folder, *more)
    metrics = {
        name: None for cell in study.cells for row in cell.metrics for name in row if name not in (*_NAMES, "health")
    }
    names = list(dict.fromkeys(["step", "reward", "length", *metrics, "stage"]))

    def steps(cell: Cell) -> list[Row]:
        timeline, health = Timeline.of(cell.identity), cell.health().summary
        return [{"stage": timeline.number_at(row["step"]) + 1, **row, "health": health} for row in cell.metrics]

    types = dict.fromkeys(names, float) | {"step": int, "stage": float if "stage" in metrics else int}
    return _frame(study, steps, [*names, "health"]).astype(types)


def load_comparisons(folder: Folders = "outputs", *more: Folder, pass_at_k: bool = False) -> pd.DataFrame:
    """Return the report's paired differences, with a row for each pair of variants and each evaluation.

    `difference` is the accuracy of `variant` minus that of `against`, where accuracy runs from 0 to 1. With
    `pass_at_k` the rows are instead the differences in pass@k, for each `k` above 1.
    """
    study = _study(folder, *more)
    tests = compare(study)
    if pass_at_k:
        tests = pass_at_k_tests(study, tests)
    rows = [
        (
            *(each.first.model, each.first.label, each.second.label, describe(each.columns).removeprefix("the ")),
            *(each.overall, *each.seeds, each.gap.value, each.gap.low, each.gap.high),
            *((each.p, each.p_corrected) if each.is_tested else (None, None)),
            *(each.verdict, ", ".join(each.confounders), "; ".join(each.faults) or "ok"),
            *(each.judgement.sentence, each.k),
        )
        for each in tests
    ]
    frame = _typed(study, rows, _COMPARISONS | {"k": int})
    return frame if pass_at_k else frame.drop(columns="k")


def load_accuracy_curves(folder: Folders = "outputs", *more: Folder) -> pd.DataFrame:
    """Return each variant's accuracy at each step of `eval.every`, with its 95% interval and the tokens generated."""
    study = _study(folder, *more)
    rows = [
        (curve.variant.model, curve.variant.label, curve.column.name, x.step, x.tokens, x.seeds, *astuple(x.accuracy))
        for curve in progress(study)
        for x in curve.points
    ]
    return _typed(study, rows, _ROW | {"step": int, "tokens": float, "seeds": int} | _bounded("accuracy"))


def load_pass_at_k(folder: Folders = "outputs", *more: Folder) -> pd.DataFrame:
    """Return each variant's pass@k with its 95% interval, for the evaluations with several samples of a problem."""
    study = _study(folder, *more)
    rows = [
        (each.variant.model, each.variant.label, each.column.name, k, each.seeds, *astuple(estimate))
        for each in pass_at_k_curves(study)
        for k, estimate in each.by_k.items()
    ]
    return _typed(study, rows, _ROW | {"k": int, "seeds": int} | _bounded("pass_at_k"))


def load_mean_curves(folder: Folders = "outputs", *more: Folder, smoothing: int = WINDOW) -> pd.DataFrame:
    """Return reward, length, entropy and KL as `report --smoothing` draws them: running means, averaged over seeds."""
    if smoothing < 1:
        raise AblateError(f"smoothing={smoothing} is not allowed. Give a number of steps, or 1 for none.")
    study, rows = _study(folder, *more), []
    for line in chain.from_iterable(lines_by_model(study, smoothing).values()):
        for metric, seeds in line.values.items():
            names = line.variant.model, line.variant.label, metric
            tokens = [None] * seeds.shape[1] if line.tokens is None else line.tokens
            steps = zip(tokens, seeds.mean(0), *line.interval(metric), seeds.min(0), seeds.max(0), strict=True)
            rows += [(*names, step, spent, len(seeds), *rest) for step, (spent, *rest) in enumerate(steps, 1)]
    columns = dict.fromkeys(["model", "variant", "metric"], str) | {"step": int, "tokens": float, "seeds": int}
    return _typed(study, rows, columns | _bounded("mean") | {"min": float, "max": float})


def _study(folder: Folders, *more: Folder) -> Study:
    given = [*([folder] if isinstance(folder, str | PathLike) else folder), *more]
    if not given:
        raise AblateError("The list of folders is empty. Give the output_dir of at least one sweep.")
    return Study.of(*(Path(each).expanduser() for each in given))


def _bounded(name: str) -> dict[str, type]:
    return dict.fromkeys([name, f"{name}_low", f"{name}_high"], float)


def _typed(study: Study, rows: Sequence[Sequence[Any]], columns: Mapping[str, type]) -> pd.DataFrame:
    for error in study.read_errors:
        warn(error)
    return pd.DataFrame(rows, columns=list(columns)).astype(columns)


def _frame(study: Study, rows_of: Callable[[Cell], Iterable[Row]], names: Sequence[str]) -> pd.DataFrame:
    """Build a frame of each cell's names, then the columns in `names`, then its settings under their config keys."""
    for error in study.read_errors:
        warn(error)
    rows: list[dict[str, Any]] = []
    for variant in study.variants:
        for cell in variant.cells:
            labels = cell.name, cell.model, cell.objective, variant.label, cell.seed, cell.state
            settings = {key: tuple(value) if isinstance(value, list) else value for key, value in cell.settings.items()}
            rows += [{**row, **dict(zip(_NAMES, labels, strict=True)), **settings} for row in rows_of(cell)]
    return pd.DataFrame(
        rows, columns=[*_NAMES, *names, *sorted({key for cell in study.cells for key in cell.settings})]
    )
