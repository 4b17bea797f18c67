"""Compare the paper's published accuracies with those of cells that have the paper's settings."""

from collections.abc import Sequence
from functools import cache
from statistics import fmean

from ablate.analysis import paper
from ablate.analysis.reading.columns import Column, main_columns
from ablate.analysis.reading.score_table import read_score_table
from ablate.analysis.reading.variants import Variant, differing_keys
from ablate.analysis.study import Study
from ablate.analysis.tables.sheet import Entry, Heading, Sheet, in_percent, variant_columns
from ablate.analysis.words import listed, percent, signed


def paper_comparison(
    study: Study, name: str, title: str, variants: Sequence[Variant], columns: Sequence[Column]
) -> tuple[list[Sheet], list[str]]:
    """Return a sheet if any variant matches the paper, and a note on those with its names but other settings."""
    same_name = [variant for variant in variants if (variant.cells[0].model, variant.objective) in _published()]
    theirs = [column for column in columns if column.benchmark in paper.BENCHMARKS]
    if not same_name or not theirs:
        return [], []
    matching = [variant for variant in same_name if not _differing_settings(variant)]
    whole = [column for column in theirs if not _differing_eval_settings(column)]
    reasons = {key for each in same_name for key in _differing_settings(each)}
    reasons |= {key for each in theirs for key in _differing_eval_settings(each)}
    notes = [f"Results that differ from the paper in {listed(sorted(reasons))} are not compared."] if reasons else []
    if not matching or not whole:
        return [], notes

    by_heading = {Heading.number(column.name, column.title): [column] for column in whole}
    if len(main := main_columns(columns)) > 1 and set(main) <= set(whole):
        by_heading[Heading.number("mean", "Mean")] = main
    headings, rows = variant_columns(matching)
    for variant, row in zip(matching, rows, strict=True):
        row += [_entry(study, variant, chosen) for chosen in by_heading.values()]
    about = [f"Accuracy as published by {paper.CREDIT}, from one seed. In brackets: this sweep minus the paper."]
    if unusual := _unusual_choices(matching, whole):
        about.append(
            f"Of the settings that the paper leaves open, this sweep changes our default for {listed(unusual)}."
        )
    if any(len(chosen) > 1 for chosen in by_heading.values()):
        about.append("The paper's means are recomputed from its entries, which corrects a misprint in its Table 1.")
    if any(column.benchmark == "gaokao2024" for column in whole):
        about.append("Gaokao2024 is not directly comparable: the paper seems to average its files, and we pool them.")
    return [Sheet(f"{name}_paper", f"{title}, beside the paper", [*headings, *by_heading], rows, about)], notes


def _entry(study: Study, variant: Variant, columns: Sequence[Column]) -> Entry:
    if not (scores := study.scores(variant, columns)):
        return Entry.empty()
    theirs = fmean(_published()[variant.cells[0].model, variant.objective][column.benchmark] for column in columns)
    gap = scores.mean - theirs
    values = {"": in_percent(theirs), "_difference": in_percent(gap)}
    marks = study.marks(variant, columns).text
    return Entry(percent(theirs), f"({signed(gap)})", f"ours: {marks}" if marks else "", values=values)


def _differing_settings(variant: Variant) -> list[str]:
    """Return the keys that differ from what the paper states. Unrecorded settings are assumed to match."""
    parts = paper.OBJECTIVES[variant.objective]
    stated = {"model.path": paper.MODELS[variant.cells[0].model], **parts, **paper.TRAINING[parts["objective.source"]]}
    return differing_keys(variant.settings, stated)


def _unusual_choices(variants: Sequence[Variant], columns: Sequence[Column]) -> list[str]:
    keys = {"eval.shots" for column in columns if column.has_shots}
    for variant in variants:
        keys.update(differing_keys(variant.settings, paper.OUR_CHOICES), variant.overridden)
    return sorted(keys)


def _differing_eval_settings(column: Column) -> list[str]:
    keys = [f"eval.{key}" for key, value in paper.EVALUATION.items() if column.settings[key] not in (value, None)]
    return [*keys, "eval.limit"] if column.partial else keys


@cache
def _published() -> dict[tuple[str, str], dict[str, float]]:
    return {
        (cell.model, cell.objective): {entry["benchmark"]: entry["accuracy"] for entry in cell.evaluations}
        for cell in read_score_table(paper.RESULTS)
    }
