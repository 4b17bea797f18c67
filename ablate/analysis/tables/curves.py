"""The numbers behind the figures of accuracy in training and of pass@k."""

from collections.abc import Sequence

from ablate.analysis.inference.comparisons import describe
from ablate.analysis.inference.pass_at_k import PassAtK
from ablate.analysis.inference.progress import Progress
from ablate.analysis.tables.sheet import Entry, Heading, Sheet

_ROW = Heading("model"), Heading("objective"), Heading("benchmark")
_NOTE = "Values are in percent, with a 95% confidence interval over seeds and problems."


def progress_sheet(curves: Sequence[Progress]) -> Sheet:
    rows = [
        [
            *map(Entry, (curve.variant.model, curve.variant.label, describe([curve.column]))),
            Entry.number(each.step),
            Entry.empty() if each.tokens is None else Entry.number(round(each.tokens), f"{each.tokens:,.0f}"),
            Entry.number(each.seeds),
            Entry.estimate(each.accuracy, each.marks),
        ]
        for curve in sorted(curves, key=lambda each: each.variant.model)
        for each in curve.points
    ]
    headings = [*_ROW, *map(Heading.number, ("step", "tokens", "seeds", "accuracy"))]
    return Sheet("accuracy_in_training", "Accuracy in the course of training", headings, rows, [_NOTE])


def pass_at_k_sheet(curves: Sequence[PassAtK]) -> Sheet:
    ks = sorted({k for each in curves for k in each.by_k})
    rows = [
        [
            *map(Entry, (each.variant.model, each.variant.label, describe([each.column]))),
            Entry.number(each.seeds),
            *(Entry.estimate(each.by_k[k], each.marks) if k in each.by_k else Entry.empty() for k in ks),
        ]
        for each in sorted(curves, key=lambda each: each.variant.model)
    ]
    headings = [*_ROW, Heading.number("seeds"), *(Heading.number(f"pass@{k}") for k in ks)]
    estimator = "pass@k is the unbiased estimate of Chen et al. (2021), from all samples of each problem."
    return Sheet("pass_at_k", "pass@k", headings, rows, [estimator, _NOTE])
