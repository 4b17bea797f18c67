"""The report's line plots: the metrics of training, accuracy in the course of it, and pass@k."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ablate.analysis.figures.lines import Panel, Plot, Series
from ablate.analysis.figures.styles import Style
from ablate.analysis.inference.intervals import Estimate
from ablate.analysis.inference.milestones import collapse_of, later_stages
from ablate.analysis.inference.pass_at_k import PassAtK
from ablate.analysis.inference.progress import Progress
from ablate.analysis.inference.training_curves import Line
from ablate.analysis.reading.outcomes import Marks

_METRICS = {"reward": "Reward", "length": "Length (tokens)", "entropy": "Entropy (nats)", "kl": "KL (nats)"}
_STEPS, _TOKENS, _ACCURACY = "Step", "Thousands of tokens generated", "Accuracy (%)"
_INTERVALS = "Bands are 95% confidence intervals over seeds and problems."
_STAGES = " A stage or a fork begins after each dotted line."

Styles = Mapping[str, Style]


def training_plots(by_model: Mapping[str, list[Line]], styles: Styles, by_tokens: bool) -> list[Plot]:
    """Return Figure 1, which is reward and length, and then the figure of entropy and KL."""

    def series(line: Line, metric: str) -> Series:
        values = line.values[metric]
        x = line.tokens / 1000 if by_tokens and line.tokens is not None else np.arange(1, values.shape[1] + 1)
        low, high = (values.min(0), values.max(0)) if metric in ("reward", "length") else line.interval(metric)
        band = (np.maximum(low, np.nanmin(values, initial=0)), high) if len(values) > 1 else None
        starts = [x[stage.after_step - 1] for stage in later_stages(line.cells[0]) if stage.after_step <= len(x)]
        onsets = [x[min(step, len(x)) - 1] for step in _onsets(line)]
        style = styles[line.variant.label]
        return Series(line.label, style, x, values.mean(0), band, stage_starts=starts, onsets=onsets)

    def panels(*metrics: str) -> list[Panel]:
        return [
            Panel(model, _TOKENS if by_tokens else _STEPS, _METRICS[metric], [series(each, metric) for each in own])
            for model, lines in by_model.items()
            for metric in metrics
            if (own := [x for x in lines if metric in x.values and not (by_tokens and x.tokens is None)])
        ]

    def caption(bands: str) -> str:
        lines = [line for own in by_model.values() for line in own]
        has_seeds = any(len(line.cells) > 1 for line in lines)
        seeds = f"averaged over seeds. {bands}" if has_seeds else "from one seed."
        return f"{_smoothing(lines)} over the training rollouts, {seeds}{_marks_explained(lines)}"

    terms = (
        "Entropy is the mean of −log π over the sampled tokens. KL is to the untrained model, for each token that is "
        "trained on, and is logged only by objectives with a KL term."
    )
    spread, interval = caption("Bands show the range of the seeds."), caption("Bands are 95% t intervals over seeds.")
    return [
        *_plots("figure1", "Reward and length in training", spread, panels("reward", "length"), 2),
        *_plots("entropy_and_kl", "Entropy and KL in training", f"{interval} {terms}", panels("entropy", "kl"), 2),
    ]


def _smoothing(lines: Sequence[Line]) -> str:
    windows = sorted({line.window for line in lines}) or [1]
    if len(windows) > 1:
        return f"Running means of {windows[0]} to {windows[-1]} steps, by each run's length,"
    return f"{windows[0]}-step running means" if windows[0] > 1 else "Each step's mean"


def _onsets(line: Line) -> list[int]:
    return [collapse.onset for cell in line.variant.cells if (collapse := collapse_of(cell))]


def _marks_explained(lines: Sequence[Line]) -> str:
    has_stages = any(later_stages(line.cells[0]) for line in lines)
    stages = _STAGES if has_stages else ""
    return stages + (" A triangle at the top marks the onset of a run's collapse." if any(map(_onsets, lines)) else "")


def progress_plots(curves: Sequence[Progress], styles: Styles) -> list[Plot]:
    """Return accuracy against the step, and against the tokens that training has generated."""
    by_step, by_tokens = defaultdict(list), defaultdict(list)
    for each in sorted(curves, key=lambda each: [x.variant.model for x in curves].index(each.variant.model)):
        title, label, points = f"{each.variant.model}: {each.column.title}", each.variant.label, each.points
        noted = label if points[-1].seeds == len(each.variant.cells) else f"{label} ({points[-1].seeds} seeds)"
        line = _accuracies(noted, styles[label], [x.step for x in points], [x.accuracy for x in points])
        after = [stage.after_step for stage in later_stages(each.variant.cells[0])]
        by_step[title].append(replace(line, stage_starts=[step for step in after if step <= points[-1].step]))
        if all(x.tokens is not None for x in points):
            by_tokens[title].append(replace(line, x=[(x.tokens or 0) / 1000 for x in points]))
    starts = all(each.points[0].step == 0 for each in curves)
    start = "The first point is the untrained model." if starts else "Step 0 needs objective=base, evaluated alike."
    bands = _INTERVALS + _marked([point.marks for curve in curves for point in curve.points])
    steps = [Panel(title, _STEPS, _ACCURACY, series) for title, series in by_step.items()]
    tokens = [Panel(title, _TOKENS, _ACCURACY, series) for title, series in by_tokens.items()]
    has_stages = any(line.stage_starts for lines in by_step.values() for line in lines)
    stages = _STAGES if has_stages else ""
    spent = "Tokens are the mean over seeds, and include those of dynamic sampling."
    return [
        *_plots("accuracy_by_step", "Accuracy in the course of training", f"{start} {bands}{stages}", steps),
        *_plots("accuracy_by_tokens", "Accuracy against tokens generated", f"{spent} {start} {bands}", tokens),
    ]


def pass_at_k_plots(curves: Sequence[PassAtK], styles: Styles) -> list[Plot]:
    by_title: dict[str, list[PassAtK]] = defaultdict(list)
    for each in sorted(curves, key=lambda each: [x.variant.model for x in curves].index(each.variant.model)):
        by_title[f"{each.variant.model}: {each.column.title}"].append(each)
    panels = []
    for title, own in by_title.items():
        series = [_accuracies(x.variant.label, styles[x.variant.label], [*x.by_k], [*x.by_k.values()]) for x in own]
        panels.append(Panel(title, "k", "pass@k (%)", series, x_ticks=[*own[0].by_k]))
    missing = "" if any(not each.variant.trains for each in curves) else " Add objective=base for the untrained model."
    caption = f"The chance of a right answer among k samples. {_INTERVALS}{missing}"
    caption += _marked([curve.marks for curve in curves])
    return list(_plots("pass_at_k", "pass@k against k", caption, panels))


def _marked(points: Sequence[Marks]) -> str:
    """Return a sentence for the caption, if the accuracy of any point has a mark."""
    text = Marks.largest(points).text if points else ""
    return f" A point rests on up to {text}: the table has each one's figure." if text else ""


def _accuracies(label: str, style: Style, x: Sequence[float], estimates: Sequence[Estimate]) -> Series:
    value, low, high = 100 * np.array([(each.value, each.low, each.high) for each in estimates]).T
    return Series(label, style, x, value, (low, high))


def _plots(name: str, title: str, caption: str, panels: Sequence[Panel], columns: int = 3) -> Iterator[Plot]:
    """Yield the plot, unless it has no panels."""
    if panels:
        yield Plot(name, title, caption, panels, columns=2 if len(panels) == 4 else min(columns, len(panels)))
