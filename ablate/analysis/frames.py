"""A sweep's results, training curves and comparisons as tidy pandas frames."""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd

from ablate.analysis.inference.comparisons import compare, describe
from ablate.analysis.reading.cells import Cell
from ablate.analysis.reading.health import cell_faults
from ablate.analysis.study import Study
from ablate.store.folder import Row
from ablate.store.health import summary
from ablate.system.progress import warn

_NAMES = ("cell", "model", "objective", "variant", "seed", "state")
_RESULTS = (
    *("benchmark", "evaluation", "accuracy", "correct", "n", "problems", "partial", "truncated", "unanswered"),
    *("timeouts", "errors", "temperature", "max_new_tokens", "samples", "shots", "grader_version", "file"),
    *("health", "top_p"),
)
_COMPARISONS = {
    **dict.fromkeys(["model", "variant", "against", "evaluation"], str),
    **{"overall": bool, "seeds": int, "seeds_against": int},
    **dict.fromkeys(["difference", "difference_low", "difference_high", "p", "p_corrected"], float),
    **dict.fromkeys(["verdict", "also_differs_in", "health"], str),
}


def load_results(folder: str | PathLike[str] = "outputs") -> pd.DataFrame:
    """Return a row for each evaluation of each cell. A cell without any gets one row, whose accuracy is NaN.

    Rows are seeds of one experiment if they agree in `model`, `variant` and `evaluation`. Accuracy runs from 0 to 1.
    """
    study = Study.of(Path(folder).expanduser())

    def results(cell: Cell) -> list[Row]:
        found = [
            {**column.entries[cell], "evaluation": column.name, "shots": column.settings["shots"]}
            | {"top_p": column.settings["top_p"]}
            | {"health": summary(cell_faults(cell, [column]))}
            for column in study.columns
            if cell in column.entries
        ]
        return [{key: row.get(key) for key in _RESULTS} for row in found] or [{"health": summary(cell.training_faults)}]

    return _frame(study, results, _RESULTS).astype({"accuracy": float})


def load_curves(folder: str | PathLike[str] = "outputs") -> pd.DataFrame:
    """Return a row for each step of each cell, with every metric unsmoothed. A metric that was not logged is NaN."""
    study = Study.of(Path(folder).expanduser())
    metrics = {
        name: None for cell in study.cells for row in cell.metrics for name in row if name not in (*_NAMES, "health")
    }
    names = list(dict.fromkeys(["step", "reward", "length", *metrics]))

    def steps(cell: Cell) -> list[Row]:
        return [{**row, "health": summary(cell.training_faults)} for row in cell.metrics]

    return _frame(study, steps, [*names, "health"]).astype(dict.fromkeys(names, float) | {"step": int})


def load_comparisons(folder: str | PathLike[str] = "outputs") -> pd.DataFrame:
    """Return the report's paired differences, with a row for each pair of variants and each evaluation.

    `difference` is the accuracy of `variant` minus that of `against`, where accuracy runs from 0 to 1.
    """
    study = Study.of(Path(folder).expanduser())
    rows = [
        (
            *(each.first.model, each.first.label, each.second.label, describe(each.columns).removeprefix("the ")),
            *(each.overall, *each.seeds, each.gap.value, each.gap.low, each.gap.high),
            *((each.p, each.p_corrected) if each.is_tested else (None, None)),
            *(each.verdict, ", ".join(each.confounders), "; ".join(each.faults) or "ok"),
        )
        for each in compare(study)
    ]
    for error in study.read_errors:
        warn(error)
    return pd.DataFrame(rows, columns=list(_COMPARISONS)).astype(_COMPARISONS)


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
