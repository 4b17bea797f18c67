"""The accuracy of each variant on each evaluation that was asked for."""

import re
from collections.abc import Callable, Iterable, Sequence
from operator import itemgetter
from statistics import fmean

from ablate.analysis.variants import Variant
from ablate.evaluation.spec import Evaluation
from ablate.files import json_sha256
from ablate.store.folder import Row


def results_table(variants: Sequence[Variant]) -> str:
    """In Markdown. Evaluations with different settings get a column each; the prompt is a setting of the row."""
    evaluations = {evaluation.key: evaluation for variant in variants for evaluation in variant.evaluations}
    columns = {key: _columns(evaluation, evaluations.values()) for key, evaluation in evaluations.items()}
    headings = list(dict.fromkeys(heading for each in columns.values() for heading in each))
    rows = [["model", "objective", "seeds", *headings]]
    entries = []
    for variant in variants:
        stored = [folder.evaluations() for folder in variant.folders]
        scores: dict[str, str] = {}
        for key in dict.fromkeys(evaluation.key for evaluation in variant.evaluations):
            found = [seed[key] for seed in stored if key in seed]
            scores |= {name: _score(list(map(figure, found)), len(stored)) for name, figure in columns[key].items()}
            entries += found
        rows.append([variant.model, variant.label, str(len(stored)), *(scores.get(name, "–") for name in headings)])
    several_seeds = any(len(variant.folders) > 1 for variant in variants)
    caption = ": the mean over seeds, then the lowest and the highest" if several_seeds else ", from one seed"
    twins = dict.fromkeys(
        f"{_escaped(variant.label)} has the same gradient as {_escaped(variant.twin)} under these settings: "
        "any gap between them is noise.\n"
        for variant in variants
        if variant.twin
    )
    return f"{_markdown(rows)}\nAccuracy in percent{caption}.\n{''.join([*twins, *_caveats(entries)])}"


def _escaped(text: str) -> str:
    return re.sub(r"[\\|<*`$\[]|\b_|_\b", r"\\\g<0>", text)


def _markdown(rows: Sequence[Sequence[str]]) -> str:
    """Aligned, so that it reads on a terminal too."""
    cells = [[_escaped(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "".join(f"| {' | '.join(map(str.ljust, row, widths))} |\n" for row in cells)


def _columns(evaluation: Evaluation, everything: Iterable[Evaluation]) -> dict[str, Callable[[Row], float]]:
    """By heading: the benchmark, and what tells this evaluation of it from the usual one and from the others."""
    n, name, own = len(evaluation.problems), evaluation.benchmark, _settings(evaluation)
    others = [other for other in everything if other.benchmark == name]
    notes = [f"{n} of {evaluation.total}"] if n < evaluation.total else []
    notes += [f"{key}={own[key]}" for key in own if any(_settings(other)[key] != own[key] for other in others)]
    if any(other.content != evaluation.content and len(other.problems) == n for other in others) or any(
        other.total != evaluation.total for other in others
    ):
        notes.append(f"data {evaluation.content[:8]}")
    suffix = f" ({', '.join(notes)})" if notes else ""
    columns: dict[str, Callable[[Row], float]] = {f"{name}{suffix}": itemgetter("accuracy")}
    if (k := evaluation.samples) > 1:
        columns[f"{name} pass@{k}{suffix}"] = lambda entry: entry["pass_at"][str(k)]
    if evaluation.problems[0].subset and n == evaluation.total:
        columns[f"{name} by file{suffix}"] = itemgetter("mean_over_subsets")
    return columns


def _settings(evaluation: Evaluation) -> dict[str, object]:
    return {
        **{key: evaluation.settings[key] for key in ("temperature", "max_new_tokens", "samples", "verifier")},
        "shots": "/".join(map(str, evaluation.shots.values())),
        "hints": json_sha256(evaluation.hints)[:8] if evaluation.hints else None,
    }


def _caveats(entries: Sequence[Row]) -> list[str]:
    lines = []
    if any(entry["partial"] for entry in entries):
        lines.append(
            "A column marked (n of N) is partial: a seeded sample of its benchmark, the same for every cell.\n"
        )
    if any("subsets" in entry and not entry["partial"] for entry in entries):
        lines.append(
            "A column by file is the mean of its files' accuracies, not directly comparable with the pooled one.\n"
        )
    timeouts, errors = (sum(entry[kind] for entry in entries) for kind in ("timeouts", "errors"))
    if timeouts or errors:
        lines.append(
            f"Grading failed on some answers, which count as not correct: {timeouts} time-outs, {errors} errors.\n"
        )
    return lines


def _score(accuracies: Sequence[float], seeds: int) -> str:
    """A seed without a result is marked, never counted as 0."""
    if not accuracies:
        return "no result"
    percents = [100 * accuracy for accuracy in accuracies]
    spread = f" ({min(percents):.1f}–{max(percents):.1f})" if len(percents) > 1 else ""
    missing = f", {len(percents)} of {seeds} seeds" if len(percents) < seeds else ""
    return f"{fmean(percents):.1f}{spread}{missing}"
