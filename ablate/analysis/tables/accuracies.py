"""The tables of accuracies: the paper's three, and one for any other benchmarks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np

from ablate.analysis import paper
from ablate.analysis.inference.comparisons import describe
from ablate.analysis.inference.intervals import BenchmarkScores, SeedScores, difference
from ablate.analysis.reading.columns import Column, main_columns
from ablate.analysis.reading.outcomes import Marks
from ablate.analysis.reading.variants import Variant
from ablate.analysis.study import Study, cells_with
from ablate.analysis.tables.published import paper_comparison
from ablate.analysis.tables.sheet import BOLD, Entry, Heading, Sheet, variant_columns
from ablate.analysis.words import listed

MOSTLY_DISTINCT = 0.95  # some published benchmarks repeat a few problems, which needs no note


def accuracy_sheets(study: Study, baselines: Mapping[str, Variant] | None = None) -> list[Sheet]:
    """Return the tables of accuracies, each followed by the published numbers if any cell has the paper's settings."""
    sheets = []
    for name, title, columns in _groups(study):
        # A model that was never tested on these has no rows, unless it has no results at all yet.
        tested = {cell.model for column in columns for cell in column.entries}
        elsewhere = {cell.model for cell in study.cells if cell.evaluations} - tested
        variants = [variant for variant in study.variants if variant.cells[0].model not in elsewhere]
        published, notes = paper_comparison(study, name, title, variants, columns)
        sheet = _with_the_best_in_bold(_sheet(study, name, title, variants, columns, notes))
        sheets += [_with_baseline(sheet, study, variants, columns, baselines) if baselines else sheet, *published]
    return sheets


def _groups(study: Study) -> Iterator[tuple[str, str, list[Column]]]:
    """Yield each table's name, title and columns. The paper's tables need all their benchmarks, for the same mean."""
    rest = [column for column in study.columns if not study.is_validation(column)]
    title = "Accuracy"
    for index, (subject, benchmarks) in enumerate(paper.TABLES.items(), 1):
        columns = [column for column in rest if column.benchmark in benchmarks]
        if len(main_columns(columns)) == len(benchmarks):
            yield f"table{index}", f"Table {index}: {subject}", columns
            rest, title = [column for column in rest if column not in columns], "Other benchmarks"
    if rest:
        yield "benchmarks", title, rest
    if not study.selected_on and (validation := list(filter(study.is_validation, study.columns))):
        yield "validation", "Validation", validation


def _sheet(
    study: Study, name: str, title: str, variants: Sequence[Variant], columns: Sequence[Column], more: Sequence[str]
) -> Sheet:
    (headings, rows), main = variant_columns(variants), main_columns(columns)
    for variant, row in zip(variants, rows, strict=True):
        scores = [
            (heading, own, [column]) for column in columns for heading, own in _column_scores(study, variant, column)
        ]
        if len(main) > 1:
            suffix = " (partial)" if any(column.partial for column in main) else ""
            scores.append((Heading.number(f"mean{suffix}", f"Mean{suffix}"), study.scores(variant, main), main))
        is_unfinished = any(cell.state != "done" and not cell.diverged for cell in variant.cells)
        absent = Entry.empty(mark="unfinished" if is_unfinished else "")
        row.append(_seeds(study, variant, columns))
        row += [
            Entry.of_variant(variant, own, study.marks(variant, chosen)) if own else absent for _, own, chosen in scores
        ]
    headings += [Heading.number("seeds"), *(heading for heading, _, _ in scores)]
    more = [*_notes_on_marks(study, variants, columns), *more]
    return Sheet(name, title, headings, rows, [*_notes(variants, columns), *more])


def _seeds(study: Study, variant: Variant, columns: Sequence[Column]) -> Entry:
    """Return a row's number of seeds, marked with its collapses and faults."""
    collapses = study.collapses(variant)
    marks = [collapses.collapse_mark, "unhealthy" if any(study.faults(variant, [own]) for own in columns) else ""]
    values = {"": len(variant.cells)} | ({"_collapsed": len(collapses.collapses)} if collapses.collapses else {})
    return Entry(str(len(variant.cells)), mark=", ".join(filter(None, marks)), values=values)


def _notes_on_marks(study: Study, variants: Sequence[Variant], columns: Sequence[Column]) -> Iterator[str]:
    marks = Marks.largest([study.marks(variant, [column]) for variant in variants for column in columns])
    if marks.cut_off:
        yield "'Cut off' is the share of answers that reached eval.max_new_tokens."
    if marks.overlap:
        yield "'Trained on' counts the problems that were also trained or tuned on, so that accuracy is optimistic."
    if any(study.collapses(variant).collapses for variant in variants):
        yield "The accuracies include the runs that collapsed. A run that diverged has none."


def _with_the_best_in_bold(sheet: Sheet) -> Sheet:
    """Mark the highest accuracy of each model in each column, and any that is shown as the same number."""
    rows = [list(row) for row in sheet.rows]
    for _, group in groupby(rows, lambda row: row[0].text):
        own = list(group)
        for index in range(len(sheet.headings)):
            shown = [float(row[index].text) if "_low" in row[index].values else None for row in own]
            if len(values := {each for each in shown if each is not None}) > 1:
                for row, value in zip(own, shown, strict=True):
                    row[index] = replace(row[index], strong=value == max(values))
    if not any(entry.strong for row in rows for entry in row):
        return sheet
    return replace(sheet, rows=rows, notes=[*sheet.notes[:1], BOLD, *sheet.notes[1:]])


def _with_baseline(
    sheet: Sheet, study: Study, variants: Sequence[Variant], columns: Sequence[Column], baselines: Mapping[str, Variant]
) -> Sheet:
    """Add a column with each row's paired difference from its model's baseline, in the table's mean."""
    main, rows, name = main_columns(columns), [], next(iter(baselines.values())).label
    for variant, row in zip(variants, sheet.rows, strict=True):
        baseline, own = baselines.get(variant.model), study.scores(variant, main)
        other = study.scores(baseline, main) if baseline and baseline is not variant else None
        rows.append([*row, Entry.difference(difference(own, other)[0]) if own and other else Entry.empty()])
    note = f"The last column is the paired difference from {name} on {describe(main)}, with an uncorrected interval."
    headings = [*sheet.headings, Heading.number("against_baseline", f"against {name}")]
    return replace(sheet, headings=headings, rows=rows, notes=[*sheet.notes, note])


def _column_scores(study: Study, variant: Variant, column: Column) -> Iterator[tuple[Heading, SeedScores | None]]:
    def heading(kind: str) -> Heading:
        name, title = (each.removesuffix(column.suffix) + kind + column.suffix for each in (column.name, column.title))
        return Heading.number(name, title)

    yield heading(""), study.scores(variant, [column])
    cells = cells_with(variant, [column])
    seeds, verdicts = tuple(cell.seed for cell in cells), study.verdicts(cells, column)
    keys = verdicts[0].keys if verdicts else None

    def scores(*benchmarks: BenchmarkScores) -> SeedScores:
        return SeedScores(seeds, benchmarks, one_model=not variant.trains)

    if (samples := column.settings["samples"] or 1) > 1:
        any_right = np.array([each.correct.any(1) for each in verdicts], dtype=float)
        yield heading(f" pass@{samples}"), scores(BenchmarkScores.of(any_right, keys)) if verdicts else None
    if _has_files(column):
        correct = np.array([each.correct.mean(1) for each in verdicts])
        subsets = np.array(verdicts[0].subsets if verdicts else ())
        files = tuple(BenchmarkScores.of(correct[:, subsets == name]) for name in np.unique(subsets))
        yield heading(" by file"), scores(*files) if verdicts else None


def _has_files(column: Column) -> bool:
    return not column.partial and all("subsets" in entry for entry in column.entries.values())


def _notes(variants: Sequence[Variant], columns: Sequence[Column]) -> Iterator[str]:
    counts = [len(cells) for v in variants for each in columns if v.trains and (cells := cells_with(v, [each]))]
    if max(counts, default=1) > 1:
        yield "Accuracy in percent: the mean over seeds, with a 95% confidence interval over seeds and problems."
    else:
        yield "Accuracy in percent, with a 95% confidence interval."
    if any(column.settings.get("return_range") for column in columns):
        yield "A column of mean returns has those in place of the accuracy, in percent of eval.return_range."
    if 1 in counts:
        yield "With one seed, training variance is unknown: the interval covers only the sampling of problems."
    if any(column.partial for column in columns):
        yield "A column marked (n of N) is partial: it uses n of the N problems, the same ones for every cell."
    if 1 < len(main := main_columns(columns)) < len(columns):
        yield f"The mean is taken over {listed([column.title for column in main])}."
    for column in columns:
        if column.distinct_problems < MOSTLY_DISTINCT * column.problems:
            yield (
                f"The {column.problems:,} rows of {column.title} hold {column.distinct_problems:,} distinct problems. "
                "Intervals count the repeats of a problem as one."
            )
    for column in columns:
        if column.aliases:
            yield f"{listed(column.aliases)} is the same evaluation as {column.title} here, and counts once."
    if any(map(_has_files, columns)):
        yield "'By file' averages the files' accuracies instead of pooling their problems. It is not part of the mean."
    entries = [entry for column in columns for entry in column.entries.values()]
    timeouts, errors = (sum(entry.get(kind, 0) for entry in entries) for kind in ("timeouts", "errors"))
    if timeouts or errors:
        yield f"Grading failed on some answers, which count as wrong: {timeouts} time-outs, {errors} errors."
    by_method = defaultdict(list)
    for column in columns:
        if column.settings["temperature"] is not None:
            by_method[_method(column)].append(column.title)
    for method, titles in by_method.items():
        yield f"{'Evaluation' if len(titles) == len(columns) else listed(titles)}: {method}."


def _method(column: Column) -> str:
    settings = column.settings
    shots = f"{settings['shots']}-shot" if column.has_shots else "zero-shot"
    has_example = any(cell.settings.get("prompt.example") for cell in column.entries)
    is_by_environment = settings["env"] and settings["grader_version"] is None
    judge = "judged by the environment" if is_by_environment else f"grader version {settings['grader_version']}"
    facts = [
        f"temperature {settings['temperature']:g}" if settings["temperature"] else "greedy",
        *([f"top-p {settings['top_p']:g}"] if settings["top_p"] < 1 else []),
        *([f"{settings['samples']} samples"] if settings["samples"] > 1 else []),
        f"{shots} plus the worked example in prompt.example" if has_example else shots,
        *([f"stop strings {settings['stop']}"] if settings["stop"] is not None else []),
        f"up to {settings['max_new_tokens']:,} tokens",
        *([f"up to {settings['max_turns']} turns"] if settings["max_turns"] else []),
        "your verifier" if settings["verifier"] else judge,
    ]
    return ", ".join(facts)
