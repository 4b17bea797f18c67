"""The effects of crossed settings as a forest plot, a panel for each model."""

from collections.abc import Sequence
from textwrap import shorten

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ablate.analysis.figures.canvas import FORMATS, figure_style, render
from ablate.analysis.inference.comparisons import describe
from ablate.analysis.inference.effects import Factorial
from ablate.analysis.words import counted, signed, signed_interval

CAPTION = "Percentage points of accuracy, with 95% intervals. Filled marks are real (significant after correction)."
REAL, OTHER = "#0072B2", "#8A8A8A"


def draw_forest(factorials: Sequence[Factorial]) -> dict[str, bytes]:
    rows = [len(each.effects) + 4 for each in factorials]
    longest = max(len(_label(effect.name)) for each in factorials for effect in each.effects)
    with figure_style(**{"font.size": 9}):
        figure = Figure(figsize=(6 + 0.068 * longest, 0.4 + 0.23 * sum(rows)), layout="constrained")
        panels = figure.subplots(len(factorials), squeeze=False, height_ratios=rows)[:, 0]
        for axes, factorial in zip(panels, factorials, strict=True):
            _plot(axes, factorial)
        figure.supxlabel(CAPTION, fontsize="small")
        return {format: render(figure, format) for format in FORMATS}


def subtitle(factorial: Factorial) -> str:
    variants, seeds = counted(len(factorial.variants), "variant"), counted(factorial.seeds, "seed")
    return f"{variants} × {seeds}, on {describe(factorial.columns)}"


def _plot(axes: Axes, factorial: Factorial) -> None:
    effects = factorial.effects
    heights = [-index - 0.6 * each.is_interaction for index, each in enumerate(effects)]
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
    axes.set_ylim(heights[-1] - 0.7, 0.7)
    axes.set_title(f"{factorial.model}: {subtitle(factorial)}", fontsize="medium", loc="right")
    axes.grid(axis="x", color="#888888", alpha=0.2)


def _label(name: str) -> str:
    return shorten(name, 110, placeholder=" …")
