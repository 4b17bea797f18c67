"""The report's line plots: the metrics of training, accuracy in the course of it, and pass@k."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from ablate.analysis.figures.lines import Panel, Plot, Series
from ablate.analysis.figures.styles import Style
from ablate.analysis.inference.intervals import Estimate
from ablate.analysis.inference.pass_at_k import PassAtK
from ablate.analysis.inference.progress import Progress
from ablate.analysis.inference.training_curves import Line
from ablate.analysis.reading.outcomes import Marks

MAX_ROWS = 4  # of panels, which a paper's page holds. Further ones go into another figure
_METRICS = {"reward": "Reward", "length": "Length (tokens)", "entropy": "Entropy (nats)", "kl": "KL (nats)"}
_STEPS, _TOKENS, _ACCURACY = "Step", "Thousands of tokens generated", "Accuracy (%)"
_INTERVALS = "Bands are 95% confidence intervals over seeds and problems."

Styles = Mapping[str, Style]


def training_plots(by_model: Mapping[str, list[Line]], styles: Styles, smoothing: int, by_tokens: bool) -> list[Plot]:
    """Return Figure 1, which is reward and length, and then the figure of entropy and KL."""

    def series(line: Line, metric: str) -> Series:
        values = line.values[metric]
        x = line.tokens / 1000 if by_tokens and line.tokens is not None else np.arange(1, values.shape[1] + 1)
        low, high = (values.min(0), values.max(0)) if metric in ("reward", "length") else line.interval(metric)
        band = (np.maximum(low, min(values.min(), 0)), high) if len(values) > 1 else None
        return Series(line.label, styles[line.variant.label], x, values.mean(0), band)

    def panels(*metrics: str) -> list[Panel]:
        return [
            Panel(model, _TOKENS if by_tokens else _STEPS, _METRICS[metric], [series(each, metric) for each in own])
            for model, lines in by_model.items()
            for metric in metrics
            if (own := [x for x in lines if metric in x.values and not (by_tokens and x.tokens is None)])
        ]

    def caption(bands: str) -> str:
        what = f"{smoothing}-step running means" if smoothing > 1 else "Each step's mean"
        has_seeds = any(len(line.values["reward"]) > 1 for lines in by_model.values() for line in lines)
        return f"{what} over the training rollouts, " + (
            f"averaged over seeds. {bands}" if has_seeds else "from one seed."
        )

    terms = (
        "Entropy is the mean of −log π over the sampled tokens. KL is to the untrained model, for each token that is "
        "trained on, and is logged only by objectives with a KL term."
    )
    spread, interval = caption("Bands show the range of the seeds."), caption("Bands are 95% t intervals over seeds.")
    return [
        *_plots("figure1", "Reward and length in training", spread, panels("reward", "length"), 2),
        *_plots("entropy_and_kl", "Entropy and KL in training", f"{interval} {terms}", panels("entropy", "kl"), 2),
    ]


def progress_plots(curves: Sequence[Progress], styles: Styles) -> list[Plot]:
    """Return accuracy against the step, and against the tokens that training has generated."""
    by_step, by_tokens = defaultdict(list), defaultdict(list)
    for each in sorted(curves, key=lambda each: [x.variant.model for x in curves].index(each.variant.model)):
        title, label, points = f"{each.variant.model}: {each.column.title}", each.variant.label, each.points
        noted = label if points[-1].seeds == len(each.variant.cells) else f"{label} ({points[-1].seeds} seeds)"
        line = _accuracies(noted, styles[label], [x.step for x in points], [x.accuracy for x in points])
        by_step[title].append(line)
        if all(x.tokens is not None for x in points):
            by_tokens[title].append(replace(line, x=[(x.tokens or 0) / 1000 for x in points]))
    starts = all(each.points[0].step == 0 for each in curves)
    start = "The first point is the untrained model." if starts else "Step 0 needs objective=base, evaluated alike."
    bands = _INTERVALS + _marked([point.marks for curve in curves for point in curve.points])
    steps = [Panel(title, _STEPS, _ACCURACY, series) for title, series in by_step.items()]
    tokens = [Panel(title, _TOKENS, _ACCURACY, series) for title, series in by_tokens.items()]
    spent = "Tokens are the mean over seeds, and include those of dynamic sampling."
    return [
        *_plots("accuracy_by_step", "Accuracy in the course of training", f"{start} {bands}", steps),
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
    columns = 2 if len(panels) == 4 else max(min(columns, len(panels)), 1)
    size = columns * (MAX_ROWS if columns < 3 else 3)
    for part, start in enumerate(range(0, len(panels), size), 1):
        own = (name, title) if part == 1 else (f"{name}_{part}", f"{title}, part {part}")
        yield Plot(*own, caption, panels[start : start + size], columns)
