"""Fit a plot to a paper: many lines become small multiples, and many panels several figures."""

from dataclasses import replace
from math import ceil

import numpy as np

from ablate.analysis.figures.lines import Panel, Plot

MAX_LINES = 7  # that can be told apart in one panel
MAX_ROWS, MAX_ROWS_OF_THREE = 4, 3  # of panels, which a paper's page holds


def figures_of(plot: Plot) -> list[Plot]:
    """Return the plot as figures that each fit on a page."""
    plot = small_multiples(plot)
    rows, size = plot.rows, MAX_ROWS if plot.columns < 3 else MAX_ROWS_OF_THREE
    figures = []
    for part, start in enumerate(range(0, len(rows), size), 1):
        figure = replace(plot, panels=[panel for row in rows[start : start + size] for panel in row])
        if part > 1:
            figure = replace(figure, name=f"{plot.name}_{part}", title=f"{plot.title}, part {part}")
        figures.append(figure)
    return figures


def small_multiples(plot: Plot) -> Plot:
    """Return the plot with its lines shared out over copies of its panels, if there are too many for one."""
    if all(len(panel.series) <= MAX_LINES for panel in plot.panels):
        return plot
    styles = list(dict.fromkeys(line.style for panel in plot.panels for line in panel.series))
    size = ceil(len(styles) / ceil(len(styles) / MAX_LINES))
    whole = [replace(panel, limits=_limits(panel)) for panel in plot.panels]
    panels = []
    for start in range(0, len(styles), size):
        for panel in whole:
            if lines := [line for line in panel.series if line.style in styles[start : start + size]]:
                panels.append(replace(panel, series=lines, section=start))
    caption = f"{plot.caption} The lines are shared out over several panels with the same axes."
    return replace(plot, panels=panels, caption=caption)


def _limits(panel: Panel) -> tuple[tuple[float, float], ...]:
    """Return the lower left and the upper right corner of all that a panel draws."""
    xs = np.concatenate([np.ravel(line.x) for line in panel.series])
    ys = np.concatenate([np.ravel(values) for line in panel.series for values in (line.y, *(line.band or ()))])
    return (xs.min(), np.nanmin(ys)), (xs.max(), np.nanmax(ys))
