"""Line plots with bands, as files at the size of a paper's columns and as panels of the page."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ablate.analysis.figures.canvas import COLUMN, FORMATS, FULL_WIDTH, figure_style, inches_of, render, wrapped
from ablate.analysis.figures.styles import Style
from ablate.analysis.words import brief

MARKS_PER_LINE = 6
NARROW_LEGEND = 250  # characters
_HANDLE_INCHES = 0.72  # of a legend's entry, besides its label
_INK = "#010203"  # stands for the page's own text colour


@dataclass(frozen=True)
class Series:
    """One line, and the band around it."""

    label: str
    style: Style
    x: ArrayLike
    y: ArrayLike
    band: tuple[ArrayLike, ArrayLike] | None


@dataclass(frozen=True)
class Panel:
    """One pair of axes. Only its title and its lines' labels hold a user's text."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    x_ticks: Sequence[int] = ()  # if given, the axis is logarithmic


@dataclass(frozen=True)
class Plot:
    """A figure of panels that share one legend. Its caption stands beside the picture, never in it."""

    name: str  # the stem of its file names
    title: str
    caption: str
    panels: Sequence[Panel]
    columns: int

    @property
    def legend(self) -> dict[str, Style]:
        return {each.label: each.style for panel in self.panels for each in panel.series}

    @property
    def is_wide(self) -> bool:
        """Whether it spans both columns of a paper. A long legend needs that as much as a second panel does."""
        return self.columns > 1 or sum(len(brief(label)) for label in self.legend) > NARROW_LEGEND


def draw(plot: Plot, formats: Sequence[str] = FORMATS) -> dict[str, bytes]:
    width, rows = FULL_WIDTH if plot.is_wide else COLUMN, -(-len(plot.panels) // plot.columns)
    with figure_style():
        labels = [wrapped(brief(label), width - _HANDLE_INCHES) for label in plot.legend]
        per_row = min(len(labels), max(int(width / (max(map(inches_of, labels)) + _HANDLE_INCHES)), 1))
        legend_height = 0.18 * -(-len(labels) // per_row) * max(label.count("\n") + 1 for label in labels)
        figure = Figure(figsize=(width, 0.2 + legend_height + (2.1 if rows == 1 else 1.8) * rows), layout="constrained")
        for index, panel in enumerate(plot.panels, 1):
            _plot(axes := figure.add_subplot(rows, plot.columns, index), panel)
            axes.set_title(wrapped(panel.title, width / plot.columns - 0.8, size=8.5))
        handles = [Line2D([], [], **_line_style(style)) for style in plot.legend.values()]
        legend = figure.legend(
            handles, ["-"] * len(handles), loc="outside lower center", ncols=per_row, frameon=False, handlelength=3.5
        )
        for text, label in zip(legend.get_texts(), labels, strict=True):
            text.set_text(label)  # only now, since a legend may pass over a label that starts with _
        return {format: render(figure, format) for format in formats}


def panel_for_page(panel: Panel) -> str:
    """Return an inline SVG that inherits the page's text colour. It holds none of the user's text."""
    inks = dict.fromkeys(["text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"], _INK)
    with figure_style(**inks):
        figure = Figure(figsize=(3.9, 2.5), layout="constrained")
        _plot(figure.subplots(), panel)
        svg = render(figure, "svg", transparent=True).decode()
    return svg[svg.index("<svg") :].replace(_INK, "currentColor")


def _plot(axes: Axes, panel: Panel) -> None:
    for index, each in enumerate(panel.series):
        every = max(round(np.size(each.x) / MARKS_PER_LINE), 1)
        first = index * every // len(panel.series)  # staggered, so that lines which coincide all show
        axes.plot(each.x, each.y, markevery=(first, every), **_line_style(each.style))
        if each.band is not None:
            axes.fill_between(each.x, *each.band, color=each.style.colour, alpha=0.14, linewidth=0)
    axes.set(xlabel=panel.x_label, ylabel=panel.y_label)
    if panel.x_ticks:
        axes.set_xscale("log", base=2)
        axes.set_xticks(panel.x_ticks, map(str, panel.x_ticks))
        axes.minorticks_off()
    else:
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", color="#888888", alpha=0.2)


def _line_style(style: Style) -> dict[str, Any]:
    line = {"linestyle": (0, style.dashes) if style.dashes else "-", "linewidth": 1.3}
    return {"color": style.colour, "marker": style.marker, "markersize": 4, **line}
