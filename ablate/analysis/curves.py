"""Reward and length against step: a row for each model, a line for each variant."""

from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ablate.analysis.variants import Variant
from ablate.files import written_whole

PANELS = {"reward": "Reward", "length": "Length (tokens)"}
# Okabe and Ito's colour-blind-safe palette, without its yellow.
COLOURS = ("#009E73", "#CC79A7", "#E69F00", "#0072B2", "#D55E00", "#56B4E9", "#000000")


def draw_curves(variants: Sequence[Variant], path: Path) -> bool:
    """Write the picture. False if no finished cell has rollouts, and so there is nothing to draw."""
    curves = {variant: runs for variant in variants if (runs := _finished_runs(variant))}
    if not curves:
        return False
    models = list(dict.fromkeys(variant.model for variant in curves))
    labels = dict.fromkeys(variant.label for variant in curves)
    colours = dict(zip(labels, cycle(COLOURS), strict=False))

    figure = Figure(figsize=(10, 0.8 + 3.2 * len(models)), layout="constrained")
    grid = figure.subplots(len(models), len(PANELS), squeeze=False)
    lines = {}
    for variant, runs in curves.items():
        colour = colours[variant.label]
        # A solid line would hide its twin. Past the end of the palette, dots tell lines of one colour apart.
        dashes = (0, (3, 3)) if variant.twin else "-" if list(labels).index(variant.label) < len(COLOURS) else ":"
        steps = [row["step"] for row in runs[0]]
        for axes, (metric, title) in zip(grid[models.index(variant.model)], PANELS.items(), strict=True):
            values = np.array([[row[metric] for row in run] for run in runs])
            marker = "o" if len(steps) < 10 else None
            (lines[variant.label],) = axes.plot(steps, values.mean(0), color=colour, linestyle=dashes, marker=marker)
            axes.fill_between(steps, values.min(0), values.max(0), color=colour, alpha=0.15, linewidth=0)
            axes.set(title=f"{variant.model}: {metric}", xlabel="Step", ylabel=title)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.spines[["top", "right"]].set_visible(False)

    several_seeds = any(len(runs) > 1 for runs in curves.values())
    legend = figure.legend(
        lines.values(),
        lines.keys(),
        loc="outside lower center",
        ncols=max(1, 110 // (10 + max(map(len, lines)))),
        frameon=False,
        title="Mean over seeds; bands span the lowest and the highest seed" if several_seeds else None,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    with written_whole(path) as draft:
        figure.savefig(draft, format="png", dpi=130)
    return True


def _finished_runs(variant: Variant) -> list[list[dict[str, Any]]]:
    runs = [folder.metrics() for folder in variant.folders if folder.result()]
    return [run for run in runs if run and run[0]["reward"] is not None]
