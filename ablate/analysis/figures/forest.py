"""The effects of crossed settings as a forest plot, a panel for each model."""

from collections.abc import Sequence
from itertools import accumulate

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ablate.analysis.figures.canvas import FORMATS, FULL_WIDTH, figure_style, render, wrapped
from ablate.analysis.inference.comparisons import describe
from ablate.analysis.inference.effects import Factorial
from ablate.analysis.words import counted, signed, signed_interval

CAPTION = "Percentage points of accuracy, with 95% intervals. Filled marks are real (significant after correction)."
REAL, OTHER = "#0072B2", "#8A8A8A"
LABEL_INCHES, LINE_INCHES = 3.0, 0.14


def draw_forest(factorials: Sequence[Factorial]) -> dict[str, bytes]:
    with figure_style():
        inches = [0.5 + LINE_INCHES * (_lines(_title(each)) - _bottom(each)) for each in factorials]
        figure = Figure(figsize=(FULL_WIDTH, sum(inches)), layout="constrained")
        panels = figure.subplots(len(factorials), squeeze=False, height_ratios=inches)[:, 0]
        for axes, factorial in zip(panels, factorials, strict=True):
            _plot(axes, factorial)
        return {format: render(figure, format) for format in FORMATS}


def subtitle(factorial: Factorial) -> str:
    variants, seeds = counted(len(factorial.variants), "variant"), counted(factorial.seeds, "seed")
    return f"{variants} × {seeds}, on {describe(factorial.columns)}"


def _plot(axes: Axes, factorial: Factorial) -> None:
    effects = factorial.effects
    heights = _heights(factorial)
    for height, each in zip(heights, effects, strict=True):
        colour, size = REAL if each.is_real else OTHER, each.gap
        axes.plot([100 * size.low, 100 * size.high], [height] * 2, color=colour, linewidth=1.6)
        axes.plot(100 * size.value, height, "o", color=colour, markerfacecolor=colour if each.is_real else "white")
    axes.axvline(0, color="#444444", linewidth=0.8, zorder=0)
    axes.set_yticks(heights, [_label(each.name) for each in effects])
    numbers = axes.secondary_yaxis("right")
    numbers.set_yticks(heights, [f"{signed(each.gap.value)} {signed_interval(each.gap)}" for each in effects])
    for side, spine in ((axes, "left"), (numbers, "right")):
        side.spines[spine].set_visible(False)
        side.tick_params(axis="y", length=0)
    axes.set_ylim(_bottom(factorial), 0)
    axes.set_xlabel("Effect on accuracy (points)")
    axes.set_title(_title(factorial))
    axes.grid(axis="x", color="#888888", alpha=0.2)


def _label(name: str) -> str:
    """Return an effect's name in whole, with each change of an interaction on lines of its own."""
    return "\n".join(wrapped(each, LABEL_INCHES) for each in name.replace(" × ", "\n× ").split("\n"))


def _heights(factorial: Factorial) -> list[float]:
    """Return the middle of each effect's label, in lines from the top. A gap sets the interactions apart."""
    sizes = [_lines(_label(each.name)) + 0.5 for each in factorial.effects]
    ends = zip(factorial.effects, sizes, accumulate(sizes), strict=True)
    return [size / 2 - end - 0.8 * each.is_interaction for each, size, end in ends]


def _bottom(factorial: Factorial) -> float:
    return _heights(factorial)[-1] - _lines(_label(factorial.effects[-1].name)) / 2 - 0.3


def _title(factorial: Factorial) -> str:
    return wrapped(factorial.model, 2.4, size=8.5)


def _lines(text: str) -> int:
    return text.count("\n") + 1


def caption(factorials: Sequence[Factorial]) -> str:
    sources = dict.fromkeys(map(subtitle, factorials))
    return f"The effect of each change, from {'; '.join(sources)}. {CAPTION}"
