"""Differences with their intervals as a forest plot: the effects of crossed settings, or a question's answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ablate.analysis.figures.canvas import FORMATS, FULL_WIDTH, figure_style, render, wrapped
from ablate.analysis.inference.comparisons import describe
from ablate.analysis.inference.effects import Factorial
from ablate.analysis.inference.intervals import Estimate
from ablate.analysis.words import counted, signed, signed_interval

CAPTION = "Percentage points of accuracy, with 95% intervals. Filled marks are real (significant after correction)."
REAL, OTHER = "#0072B2", "#8A8A8A"
LABEL_INCHES, LINE_INCHES = 3.0, 0.14


@dataclass(frozen=True)
class Line:
    """One difference in a forest plot."""

    name: str
    size: Estimate
    is_filled: bool
    section: int = 0  # a gap sets each section apart


@dataclass(frozen=True)
class Forest:
    """One panel of a forest plot."""

    title: str
    lines: Sequence[Line]
    axis: str
    margin: float = 0.0  # shaded on both sides of 0


def draw_forest(factorials: Sequence[Factorial]) -> dict[str, bytes]:
    """Draw a panel for each model's effects."""
    lines = [[Line(x.name, x.gap, x.is_real, x.is_interaction) for x in each.effects] for each in factorials]
    pairs = zip(factorials, lines, strict=True)
    return draw_forests([Forest(each.model, own, "Effect on accuracy (points)") for each, own in pairs], FORMATS)


def draw_forests(forests: Sequence[Forest], formats: Sequence[str]) -> dict[str, bytes]:
    with figure_style():
        inches = [0.5 + LINE_INCHES * (_lines(_title(each)) - _bottom(each)) for each in forests]
        figure = Figure(figsize=(FULL_WIDTH, sum(inches)), layout="constrained")
        panels = figure.subplots(len(forests), squeeze=False, height_ratios=inches)[:, 0]
        for axes, forest in zip(panels, forests, strict=True):
            _plot(axes, forest)
        return {format: render(figure, format) for format in formats}


def subtitle(factorial: Factorial) -> str:
    variants, seeds = counted(len(factorial.variants), "variant"), counted(factorial.seeds, "seed")
    return f"{variants} × {seeds}, on {describe(factorial.columns)}"


def _plot(axes: Axes, forest: Forest) -> None:
    heights = _heights(forest)
    for height, each in zip(heights, forest.lines, strict=True):
        colour, size = REAL if each.is_filled else OTHER, each.size
        axes.plot([100 * size.low, 100 * size.high], [height] * 2, color=colour, linewidth=1.6)
        axes.plot(100 * size.value, height, "o", color=colour, markerfacecolor=colour if each.is_filled else "white")
    axes.axvline(0, color="#444444", linewidth=0.8, zorder=0)
    if forest.margin:
        axes.axvspan(-100 * forest.margin, 100 * forest.margin, color=OTHER, alpha=0.15, linewidth=0, zorder=0)
    axes.set_yticks(heights, [_label(each.name) for each in forest.lines])
    numbers = axes.secondary_yaxis("right")
    numbers.set_yticks(heights, [f"{signed(each.size.value)} {signed_interval(each.size)}" for each in forest.lines])
    for side, spine in ((axes, "left"), (numbers, "right")):
        side.spines[spine].set_visible(False)
        side.tick_params(axis="y", length=0)
    axes.set_ylim(_bottom(forest), 0)
    axes.set_xlabel(forest.axis)
    axes.set_title(_title(forest))
    axes.grid(axis="x", color="#888888", alpha=0.2)


def _label(name: str) -> str:
    """Return an effect's name in whole, with each change of an interaction on lines of its own."""
    return "\n".join(wrapped(each, LABEL_INCHES) for each in name.replace(" × ", "\n× ").split("\n"))


def _heights(forest: Forest) -> list[float]:
    """Return the middle of each label, in lines from the top."""
    sizes = [_lines(_label(each.name)) + 0.5 for each in forest.lines]
    ends = zip(forest.lines, sizes, accumulate(sizes), strict=True)
    return [size / 2 - end - 0.8 * each.section for each, size, end in ends]


def _bottom(forest: Forest) -> float:
    return _heights(forest)[-1] - _lines(_label(forest.lines[-1].name)) / 2 - 0.3 if forest.lines else -1


def _title(forest: Forest) -> str:
    return wrapped(forest.title, 2.4, size=8.5)


def _lines(text: str) -> int:
    return text.count("\n") + 1


def caption(factorials: Sequence[Factorial]) -> str:
    sources = dict.fromkeys(map(subtitle, factorials))
    return f"The effect of each change, from {'; '.join(sources)}. {CAPTION}"
