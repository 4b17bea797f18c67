"""Line plots with bands, as files at the size of a paper's columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ablate.analysis.figures.canvas import COLUMN, FORMATS, FULL_WIDTH, figure_style, inches_of, render, wrapped
from ablate.analysis.figures.styles import Style
from ablate.analysis.words import brief

MARKS_PER_LINE = 6
NARROW_LEGEND = 250  # characters
_HANDLE_INCHES = 0.72  # of a legend's entry, besides its label


@dataclass(frozen=True)
class Series:
    """One line, and the band around it."""

    label: str
    style: Style
    x: ArrayLike
    y: ArrayLike
    band: tuple[ArrayLike, ArrayLike] | None
    stage_starts: Sequence[float] = ()  # on the x axis
    onsets: Sequence[float] = ()  # of its seeds' collapses


@dataclass(frozen=True)
class Panel:
    """One pair of axes. Only its title and its lines' labels hold a user's text."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    x_ticks: Sequence[int] = ()  # if given, the axis is logarithmic
    section: int = 0  # each section of a plot starts a row, and has a legend of its own
    limits: tuple[tuple[float, float], ...] = ()  # two corners that its axes must reach, to be like those of others


@dataclass(frozen=True)
class Plot:
    """A figure of panels. Its caption stands beside the picture, never in it."""

    name: str  # the stem of its file names
    title: str
    caption: str
    panels: Sequence[Panel]
    columns: int

    @property
    def legend(self) -> dict[str, Style]:
        return {each.label: each.style for panel in self.panels for each in panel.series}

    @property
    def sections(self) -> list["Plot"]:
        return [replace(self, panels=list(own)) for _, own in groupby(self.panels, lambda panel: panel.section)]

    @property
    def rows(self) -> list[Sequence[Panel]]:
        return [
            section.panels[start : start + self.columns]
            for section in self.sections
            for start in range(0, len(section.panels), self.columns)
        ]

    @property
    def is_wide(self) -> bool:
        """Whether it spans both columns of a paper. A long legend needs that as much as a second panel does."""
        return self.columns > 1 or sum(len(brief(label)) for label in self.legend) > NARROW_LEGEND


@dataclass(frozen=True)
class _Legend:
    labels: list[str]
    per_row: int

    @classmethod
    def of(cls, plot: Plot, width: float) -> "_Legend":
        labels = [wrapped(brief(label), width - _HANDLE_INCHES) for label in plot.legend]
        return cls(labels, min(len(labels), max(int(width / (max(map(inches_of, labels)) + _HANDLE_INCHES)), 1)))

    @property
    def inches(self) -> float:
        return 0.2 + 0.18 * -(-len(self.labels) // self.per_row) * max(label.count("\n") + 1 for label in self.labels)


def draw(plot: Plot, formats: Sequence[str] = FORMATS) -> dict[str, bytes]:
    width, row_inches = FULL_WIDTH if plot.is_wide else COLUMN, 2.1 if len(plot.rows) == 1 else 1.8
    with figure_style():
        sections = plot.sections
        legends = [_Legend.of(section, width) for section in sections]
        heights = [legend.inches + row_inches * len(own.rows) for own, legend in zip(sections, legends, strict=True)]
        figure = Figure(figsize=(width, sum(heights)), layout="constrained")
        places = figure.subfigures(len(sections), squeeze=False, height_ratios=heights)[:, 0]
        for place, section, legend in zip(places, sections, legends, strict=True):
            _draw_section(place, section, legend, width)
        return {format: render(figure, format) for format in formats}


def _draw_section(place: SubFigure, section: Plot, legend: _Legend, width: float) -> None:
    for index, panel in enumerate(section.panels, 1):
        _plot(axes := place.add_subplot(len(section.rows), section.columns, index), panel)
        axes.set_title(wrapped(panel.title, width / section.columns - 0.8, size=8.5))
    handles = [Line2D([], [], **_line_style(style)) for style in section.legend.values()]
    drawn = place.legend(
        handles, ["-"] * len(handles), loc="outside lower center", ncols=legend.per_row, frameon=False, handlelength=3.5
    )
    for text, label in zip(drawn.get_texts(), legend.labels, strict=True):
        text.set_text(label)  # only now, since a legend may pass over a label that starts with _


def _plot(axes: Axes, panel: Panel) -> None:
    top = axes.get_xaxis_transform()
    for index, each in enumerate(panel.series):
        every = max(round(np.size(each.x) / MARKS_PER_LINE), 1)
        first = index * every // len(panel.series)  # staggered, so that lines which coincide all show
        axes.plot(each.x, each.y, markevery=(first, every), **_line_style(each.style))
        if each.band is not None:
            axes.fill_between(each.x, *each.band, color=each.style.colour, alpha=0.14, linewidth=0)
        for onset in each.onsets:
            axes.plot(onset, 1, "v", color=each.style.colour, markersize=4, transform=top, clip_on=False)
        for start in each.stage_starts:
            axes.axvline(start, color=each.style.colour, linestyle=":", linewidth=0.8)
    if panel.limits:
        axes.update_datalim(panel.limits)
        axes.autoscale_view()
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
