"""The accuracy of each variant on each evaluation that was asked for."""

import re
from collections import Counter
from collections.abc import Sequence
from statistics import fmean

from ablate.analysis.variants import Variant
from ablate.evaluation.spec import Evaluation


def results_table(variants: Sequence[Variant], evaluations: Sequence[Evaluation]) -> str:
    """In Markdown. Evaluations with different settings get a column each."""
    columns = {evaluation.key: evaluation for evaluation in evaluations}
    uses = Counter(evaluation.benchmark for evaluation in columns.values())
    headings = [_heading(evaluation, uses[evaluation.benchmark] > 1) for evaluation in columns.values()]
    rows = [["model", "objective", "seeds", *headings]]
    for variant in variants:
        stored = [folder.evaluations() for folder in variant.folders]
        scores = [_score([seed[key]["accuracy"] for seed in stored if key in seed], len(stored)) for key in columns]
        rows.append([variant.model, variant.label, str(len(stored)), *scores])
    several_seeds = any(len(variant.folders) > 1 for variant in variants)
    caption = ": the mean over seeds, then the lowest and the highest" if several_seeds else ", from one seed"
    twins = dict.fromkeys(
        f"{_escaped(variant.label)} has the same gradient as {_escaped(variant.twin)} under these settings: "
        "any gap between them is noise.\n"
        for variant in variants
        if variant.twin
    )
    return f"{_markdown(rows)}\nAccuracy in percent{caption}.\n{''.join(twins)}"


def _escaped(text: str) -> str:
    return re.sub(r"[\\|<*`$\[]|\b_|_\b", r"\\\g<0>", text)


def _markdown(rows: Sequence[Sequence[str]]) -> str:
    """Aligned, so that it reads on a terminal too."""
    cells = [[_escaped(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in cells)


def _heading(evaluation: Evaluation, ambiguous: bool) -> str:
    name, n = evaluation.key if ambiguous else evaluation.benchmark, len(evaluation.problems)
    return f"{name} ({n} of {evaluation.total})" if n < evaluation.total else name


def _score(accuracies: Sequence[float], seeds: int) -> str:
    """A seed without a result is marked, never counted as 0."""
    if not accuracies:
        return "no result"
    percents = [100 * accuracy for accuracy in accuracies]
    spread = f" ({min(percents):.1f}–{max(percents):.1f})" if len(percents) > 1 else ""
    missing = f", {len(percents)} of {seeds} seeds" if len(percents) < seeds else ""
    return f"{fmean(percents):.1f}{spread}{missing}"
