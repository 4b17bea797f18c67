"""The metrics of training, smoothed and brought together over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ablate.analysis.inference.intervals import ALPHA, Floats
from ablate.analysis.reading.cells import Cell
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study
from ablate.store.folder import Row

METRICS = ("reward", "length", "entropy", "kl")
WINDOW = 10  # steps in a running mean, where it does not follow the run's length
WINDOWS_PER_RUN, LONGEST_WINDOW = 25, 50


@dataclass(frozen=True)
class Line:
    """One variant's smoothed training curves."""

    variant: Variant
    label: str  # with a note on what is missing
    cells: Sequence[Cell]  # that are averaged
    window: int  # steps in its running means
    values: dict[str, Floats]  # by metric, if it was logged: [seeds, steps]. A step without it has NaN
    tokens: Floats | None  # [steps], generated so far, the mean over seeds

    def interval(self, metric: str) -> tuple[Floats, Floats]:
        """Return the bounds of the mean's 95% t interval over seeds. With one seed they are NaN."""
        values = self.values[metric]
        if (seeds := len(values)) == 1:
            return np.full_like(values[0], np.nan), np.full_like(values[0], np.nan)
        half = stdtrit(seeds - 1, 1 - ALPHA / 2) * values.std(0, ddof=1) / np.sqrt(seeds)
        return values.mean(0) - half, values.mean(0) + half


def fitting_window(steps: int) -> int:
    """Return the steps of a running mean that suits a run of this length. A short run is not smoothed."""
    return min(max(steps // WINDOWS_PER_RUN, 1), LONGEST_WINDOW)


def logged(cell: Cell, metric: str) -> Floats:
    """Return the metric at each step, with NaN where a step lacks it."""
    return np.array([row.get(metric) for row in cell.metrics], dtype=float)


def running_mean(cell: Cell, metric: str, window: int = WINDOW) -> Floats:
    """Return the metric's trailing mean over up to `window` steps. It is empty if the metric was never logged.

    A step that lacks the metric, as in a stage of SFT, has NaN and is left out of the later means.
    """
    values = logged(cell, metric)
    is_logged = ~np.isnan(values)
    if not is_logged.any():
        return np.empty(0)
    kernel = np.ones(min(window, len(values)))
    sums = np.convolve(np.where(is_logged, values, 0), kernel)[: len(values)]
    counts = np.convolve(is_logged, kernel)[: len(values)]
    return np.where(is_logged, sums / np.maximum(counts, 1), np.nan)


def has_rollouts(row: Row) -> bool:
    """Return whether a line of metrics.jsonl is that of a step which sampled from the model."""
    return row.get("reward") is not None or row.get("length") is not None


def cumulative_tokens(cell: Cell) -> Floats:
    """Return the number of tokens generated up to each step. It is empty for a cell without rollouts."""
    counts = [row.get("tokens") if has_rollouts(row) else 0 for row in cell.metrics]
    if None in counts or not any(map(has_rollouts, cell.metrics)):
        return np.empty(0)
    return np.cumsum(np.array(counts, dtype=float))


def lines_by_model(study: Study, smoothing: int | None = None) -> dict[str, list[Line]]:
    """Return each model's lines. A line uses only its longest runs, since a shorter one's end would cause a jump.

    Without `smoothing`, each line's running means suit its length.
    """
    found: dict[str, list[Line]] = {}
    for variant in study.variants:
        started = [cell for cell in variant.cells if all(running_mean(cell, metric).size for metric in METRICS[:2])]
        if not started:
            continue
        # Under a budget of tokens, finished seeds differ in their steps. The line ends with the shortest.
        budget = variant.settings.get("train.max_tokens")
        spent = [cell for cell in started if budget and cumulative_tokens(cell)[-1] >= budget]
        longest = min(len(cell.metrics) for cell in spent) if spent else max(len(cell.metrics) for cell in started)
        cells = spent or [cell for cell in started if len(cell.metrics) == longest]
        label = variant.label
        if longest < variant.settings.get("train.steps", 0) and not spent:
            label += " (diverged)" if all(cell.diverged for cell in cells) else " (unfinished)"
        elif len(cells) < len(variant.cells):
            label += f" ({len(cells)} of {len(variant.cells)} seeds)"
        window = smoothing or fitting_window(longest)
        means = {metric: [running_mean(cell, metric, window)[:longest] for cell in cells] for metric in METRICS}
        values = {metric: np.array(seeds) for metric, seeds in means.items() if all(each.size for each in seeds)}
        totals = [cumulative_tokens(cell)[:longest] for cell in cells]
        tokens = np.mean(totals, axis=0) if all(each.size for each in totals) else None
        line = Line(variant=variant, label=label, cells=cells, window=window, values=values, tokens=tokens)
        found.setdefault(variant.model, []).append(line)
    return found
