"""The effects of crossed settings as a forest plot, a panel for each model."""

from collections.abc import Sequence
from textwrap import shorten

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ablate.analysis.figures.canvas import drawing, rendered
from ablate.analysis.inference.comparisons import scope
from ablate.analysis.inference.effects import Crossing
from ablate.analysis.words import counted, signed, signed_span

CAPTION = "Points of accuracy, with 95% intervals. Filled marks are real after correction."
REAL, OTHER = "#0072B2", "#8A8A8A"


def draw_forest(crossings: Sequence[Crossing], formats: Sequence[str]) -> dict[str, bytes]:
    rows = [len(each.effects) + 4 for each in crossings]
    longest = max(len(_label(effect.name)) for each in crossings for effect in each.effects)
    with drawing(**{"font.size": 9}):
        figure = Figure(figsize=(6 + 0.068 * longest, 0.4 + 0.23 * sum(rows)), layout="constrained")
        panels = figure.subplots(len(crossings), squeeze=False, height_ratios=rows)[:, 0]
        for axes, crossing in zip(panels, crossings, strict=True):
            _plot(axes, crossing)
        figure.supxlabel(CAPTION, fontsize="small")
        return {format: rendered(figure, format) for format in formats}


def extent(crossing: Crossing) -> str:
    variants, seeds = counted(len(crossing.variants), "variant"), counted(crossing.seeds, "seed")
    return f"{variants} × {seeds}, on {scope(crossing.columns)}"


def _plot(axes: Axes, crossing: Crossing) -> None:
    effects = crossing.effects
    heights = [-place - 0.6 * each.is_interaction for place, each in enumerate(effects)]
    for height, each in zip(heights, effects, strict=True):
        colour, size = REAL if each.is_real else OTHER, each.gap
        axes.plot([100 * size.low, 100 * size.high], [height] * 2, color=colour, linewidth=1.6)
        axes.plot(100 * size.value, height, "o", color=colour, markerfacecolor=colour if each.is_real else "white")
    axes.axvline(0, color="#444444", linewidth=0.8, zorder=0)
    axes.set_yticks(heights, [_label(each.name) for each in effects])
    figures = axes.secondary_yaxis("right")
    figures.set_yticks(heights, [f"{signed(each.gap.value)} {signed_span(each.gap)}" for each in effects])
    for side, spine in ((axes, "left"), (figures, "right")):
        side.spines[spine].set_visible(False)
        side.tick_params(axis="y", length=0)
    axes.set_ylim(heights[-1] - 0.7, 0.7)
    axes.set_title(f"{crossing.model}: {extent(crossing)}", fontsize="medium", loc="right")
    axes.grid(axis="x", color="#888888", alpha=0.2)


def _label(name: str) -> str:
    return shorten(name, 110, placeholder=" …")
