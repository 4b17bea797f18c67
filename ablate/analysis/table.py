"""The accuracy of each variant on each evaluation that was asked for."""

import re
from collections.abc import Sequence
from statistics import fmean

from ablate.analysis.variants import Variant
from ablate.evaluation.spec import Evaluation


def results_table(variants: Sequence[Variant]) -> str:
    """In Markdown. Evaluations with different settings get a column each; the prompt is a setting of the row."""
    evaluations = [evaluation for variant in variants for evaluation in variant.evaluations]
    headings = list(dict.fromkeys(_heading(evaluation, evaluations) for evaluation in evaluations))
    rows = [["model", "objective", "seeds", *headings]]
    for variant in variants:
        stored = [folder.evaluations() for folder in variant.folders]
        asked = {_heading(evaluation, evaluations): evaluation.key for evaluation in variant.evaluations}
        scores = {
            heading: _score([seed[key]["accuracy"] for seed in stored if key in seed], len(stored))
            for heading, key in asked.items()
        }
        rows.append([variant.model, variant.label, str(len(stored)), *(scores.get(name, "–") for name in headings)])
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


def _heading(evaluation: Evaluation, everything: Sequence[Evaluation]) -> str:
    """The benchmark, and what tells this evaluation of it from the full one and from the others."""
    n = len(evaluation.problems)
    notes = [f"{n} of {evaluation.total}"] if n < evaluation.total else []
    for key in ("temperature", "max_new_tokens"):
        if len({other.settings[key] for other in everything if other.benchmark == evaluation.benchmark}) > 1:
            notes.append(f"{key}={evaluation.settings[key]}")
    return f"{evaluation.benchmark} ({', '.join(notes)})" if notes else evaluation.benchmark


def _score(accuracies: Sequence[float], seeds: int) -> str:
    """A seed without a result is marked, never counted as 0."""
    if not accuracies:
        return "no result"
    percents = [100 * accuracy for accuracy in accuracies]
    spread = f" ({min(percents):.1f}–{max(percents):.1f})" if len(percents) > 1 else ""
    missing = f", {len(percents)} of {seeds} seeds" if len(percents) < seeds else ""
    return f"{fmean(percents):.1f}{spread}{missing}"
