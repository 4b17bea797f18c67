"""The metrics of training, smoothed and brought together over seeds."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from ablate.analysis.inference.intervals import ALPHA, Floats
from ablate.analysis.reading.cells import Cell
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study

METRICS = ("reward", "length", "entropy", "kl")
WINDOW = 10  # steps in a running mean


@dataclass(frozen=True)
class Line:
    """One variant's smoothed training curves."""

    variant: Variant
    label: str  # with a note on what is missing
    values: dict[str, Floats]  # by metric, if it was logged: [seeds, steps]
    tokens: Floats | None  # [steps], generated so far, the mean over seeds

    def interval(self, metric: str) -> tuple[Floats, Floats]:
        """Return the bounds of the mean's 95% t interval over seeds. With one seed they are NaN."""
        values = self.values[metric]
        if (seeds := len(values)) == 1:
            return np.full_like(values[0], np.nan), np.full_like(values[0], np.nan)
        half = stdtrit(seeds - 1, 1 - ALPHA / 2) * values.std(0, ddof=1) / np.sqrt(seeds)
        return values.mean(0) - half, values.mean(0) + half


def running_mean(cell: Cell, metric: str, window: int = WINDOW) -> Floats:
    """Return the metric's trailing mean over up to `window` steps. It is empty for a cell without rollouts."""
    values = [row.get(metric) for row in cell.metrics]
    if not values or None in values:
        return np.empty(0)
    sums = np.convolve(np.array(values, dtype=float), np.ones(min(window, len(values))))[: len(values)]
    return np.asarray(sums / np.minimum(np.arange(1, len(values) + 1), window))


def cumulative_tokens(cell: Cell) -> Floats:
    """Return the number of tokens generated up to each step. It is empty for a cell without rollouts."""
    counts = [row.get("tokens") for row in cell.metrics if row.get("reward") is not None]
    return np.empty(0) if None in counts else np.cumsum(np.array(counts, dtype=float))


def lines_by_model(study: Study, smoothing: int = WINDOW) -> dict[str, list[Line]]:
    """Return each model's lines. A line uses only its longest runs, since a shorter one's end would cause a jump."""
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
        means = {metric: [running_mean(cell, metric, smoothing)[:longest] for cell in cells] for metric in METRICS}
        values = {metric: np.array(seeds) for metric, seeds in means.items() if all(each.size for each in seeds)}
        totals = [cumulative_tokens(cell)[:longest] for cell in cells]
        tokens = np.mean(totals, axis=0) if all(each.size for each in totals) else None
        found.setdefault(variant.model, []).append(Line(variant, label, values, tokens))
    return found
