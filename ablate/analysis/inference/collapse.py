"""Detect training runs whose reward or completion length collapsed."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ablate.analysis.inference.intervals import Floats
from ablate.analysis.reading.cells import Cell
from ablate.analysis.reading.variants import Variant

WINDOW = 10
FIRST_STEP = 5  # before it, the running mean covers too few steps
MIN_DROP = {"reward": 0.1, "length": 0.0}  # a reward near 0 halves by chance
RULE = (
    f"A run collapses at the first step where the {WINDOW}-step running mean of its length or reward is below half of "
    f"its peak since step {FIRST_STEP}. A drop in reward counts only if it is at least {MIN_DROP['reward']}."
)


@dataclass(frozen=True)
class Collapse:
    """The step at which one metric of one run collapsed, as `RULE` defines it."""

    variant: Variant
    cell: Cell
    metric: str
    step: int
    peak: float  # of the running mean, before that step
    last: float
    recovered: bool  # whether the last running mean is back at half of the peak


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


def collapses(variants: Sequence[Variant]) -> list[Collapse]:
    found = []
    for variant in variants:
        for metric, smallest in MIN_DROP.items():
            for cell in variant.cells:
                means = running_mean(cell, metric)[FIRST_STEP - 1 :]
                peaks = np.maximum.accumulate(means)
                collapsed = np.flatnonzero((peaks - means > abs(peaks) / 2) & (peaks - means >= smallest))
                if collapsed.size:
                    step, peak, last = int(collapsed[0]) + FIRST_STEP, float(peaks[collapsed[0]]), float(means[-1])
                    found.append(Collapse(variant, cell, metric, step, peak, last, peak - last <= abs(peak) / 2))
    return found
