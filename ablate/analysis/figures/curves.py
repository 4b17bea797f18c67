"""Figure 1: reward and length against step, a row for each model and a line for each variant."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from ablate.analysis.figures.canvas import FORMATS, figure_style, render
from ablate.analysis.figures.styles import Style, styles
from ablate.analysis.inference.collapse import WINDOW, cumulative_tokens, running_mean
from ablate.analysis.inference.intervals import Floats
from ablate.analysis.study import Study

PANELS = {"reward": "Reward", "length": "Length (tokens)"}

_INK = "#010203"  # stands for the page's own text colour


@dataclass(frozen=True)
class Line:
    """One variant's smoothed training curves."""

    label: str
    style: Style
    values: dict[str, Floats]  # by metric: [seeds, steps]
    tokens: Floats | None = None  # [steps], the mean over seeds, to stand in for the steps


def lines_by_model(study: Study, by_tokens: bool = False) -> dict[str, list[Line]]:
    """Return each model's lines. A line uses only its longest runs, since a shorter one's end would cause a jump."""
    found: dict[str, list[Line]] = {}
    by_label = styles(study)
    for variant in study.variants:
        started = [cell for cell in variant.cells if all(running_mean(cell, metric).size for metric in PANELS)]
        started = [cell for cell in started if not by_tokens or cumulative_tokens(cell).size]
        if not started:
            continue
        # Under a budget of tokens, finished seeds differ in their steps. The line ends with the shortest.
        budget = variant.settings.get("train.max_tokens")
        spent = [cell for cell in started if budget and cumulative_tokens(cell)[-1] >= budget]
        longest = min(len(cell.metrics) for cell in spent) if spent else max(len(cell.metrics) for cell in started)
        cells = spent or [cell for cell in started if len(cell.metrics) == longest]
        label = variant.label
        if longest < variant.settings.get("train.steps", 0) and not spent:
            label += " (unfinished)"
        elif len(cells) < len(variant.cells):
            label += f" ({len(cells)} of {len(variant.cells)} seeds)"
        values = {metric: np.array([running_mean(cell, metric)[:longest] for cell in cells]) for metric in PANELS}
        tokens = np.mean([cumulative_tokens(cell)[:longest] for cell in cells], axis=0) if by_tokens else None
        found.setdefault(variant.model, []).append(Line(label, by_label[variant.label], values, tokens))
    return found


def caption(by_model: dict[str, list[Line]]) -> str:
    seeds = max(len(line.values["reward"]) for lines in by_model.values() for line in lines)
    spread = "averaged over seeds. Bands show the range of the seeds" if seeds > 1 else "from one seed"
    return f"{WINDOW}-step running means over the training rollouts, {spread}."


def draw_curves(by_model: dict[str, list[Line]], formats: Sequence[str] = FORMATS) -> dict[str, bytes]:
    everything = {_legend_label(line.label): line.style for lines in by_model.values() for line in lines}
    per_row = min(len(everything), max(1, 120 // (12 + max(map(len, everything)))))
    with figure_style():
        height = 0.5 + 0.25 * -(-len(everything) // per_row) + 2.9 * len(by_model)
        figure = Figure(figsize=(10, height), layout="constrained")
        for row, (model, lines) in zip(figure.subplots(len(by_model), 2, squeeze=False), by_model.items(), strict=True):
            for axes, metric in zip(row, PANELS, strict=True):
                _plot(axes, lines, metric)
                axes.set(title=f"{model}: {metric}", ylabel=PANELS[metric])
        handles = [Line2D([], [], **_line_style(style)) for style in everything.values()]
        legend = figure.legend(
            handles,
            ["-"] * len(handles),
            loc="outside lower center",
            ncols=per_row,
            frameon=False,
            handlelength=3,
            title=caption(by_model),
            title_fontsize="small",
        )
        for text, label in zip(legend.get_texts(), everything, strict=True):
            text.set_text(label)  # only now, since a legend may pass over a label that starts with _
        return {format: render(figure, format) for format in formats}


def panel_for_page(lines: Sequence[Line], metric: str) -> str:
    """Return an inline SVG that inherits the page's text colour. It holds none of the user's text."""
    inks = dict.fromkeys(["text.color", "axes.edgecolor", "axes.labelcolor", "xtick.color", "ytick.color"], _INK)
    with figure_style(**inks):
        figure = Figure(figsize=(4.8, 3.1), layout="constrained")
        _plot(figure.subplots(), lines, metric)
        svg = render(figure, "svg", transparent=True).decode()
    return svg[svg.index("<svg") :].replace(_INK, "currentColor")


def _legend_label(label: str) -> str:
    """Shorten a long label by dropping the `objective.` and `train.` of its keys."""
    return re.sub(r"(?<= )(objective|train)\.(?=[\w.]+=)", "", label) if len(label) > 60 else label


def _plot(axes: Axes, lines: Sequence[Line], metric: str) -> None:
    for line in lines:
        values = line.values[metric]
        steps = np.arange(1, values.shape[1] + 1) if line.tokens is None else line.tokens / 1000
        axes.plot(steps, values.mean(0), marker="o" if len(steps) < 5 else None, **_line_style(line.style))
        if len(values) > 1:
            axes.fill_between(steps, values.min(0), values.max(0), color=line.style.colour, alpha=0.16, linewidth=0)
    axes.set_xlabel("Step" if lines[0].tokens is None else "Thousands of tokens generated")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    axes.grid(axis="y", color="#888888", alpha=0.2)


def _line_style(style: Style) -> dict[str, Any]:
    return {"color": style.colour, "linestyle": (0, style.dashes) if style.dashes else "-", "linewidth": 1.8}
