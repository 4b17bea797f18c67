"""Assemble the contents of a report, independent of the output format."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ablate.analysis.figures.countdown import Countdown, countdown
from ablate.analysis.figures.curves import pass_at_k_plots, progress_plots, training_plots
from ablate.analysis.figures.lines import Plot
from ablate.analysis.figures.styles import styles
from ablate.analysis.glossary import glossary_sheet
from ablate.analysis.inference.answer import answer
from ablate.analysis.inference.changes import what_changed
from ablate.analysis.inference.claims import ClaimResult
from ablate.analysis.inference.comparisons import Comparison, compare
from ablate.analysis.inference.findings import Findings, make_findings
from ablate.analysis.inference.pass_at_k import pass_at_k_curves, pass_at_k_tests
from ablate.analysis.inference.progress import progress
from ablate.analysis.inference.training_curves import Line, lines_by_model
from ablate.analysis.options import Options, baselines, renamed, with_rows
from ablate.analysis.reading.variants import Variant
from ablate.analysis.selection import select
from ablate.analysis.study import Study
from ablate.analysis.tables import evidence
from ablate.analysis.tables.accuracies import accuracy_sheets
from ablate.analysis.tables.curves import pass_at_k_sheet, progress_sheet
from ablate.analysis.tables.setup import setup_sheets
from ablate.analysis.tables.sheet import Sheet
from ablate.analysis.words import counted, listed
from ablate.store.folder import Row
from ablate.store.questions import read_answers
from ablate.system.errors import AblateError


@dataclass(frozen=True)
class Report:
    """Everything that a report shows: its answer, its findings, its tables and its figures."""

    title: str
    subtitle: str
    answer: list[str]
    questions: dict[str, Row]  # the stored answers of `compare` and `why`, by name
    study: Study
    options: Options
    warnings: list[str]
    findings: Findings
    changes: Sheet
    glossary: Sheet
    accuracies: list[Sheet]
    evidence: list[Sheet]
    setup: list[Sheet]
    curves: dict[str, list[Line]]
    accuracy_plots: list[Plot]
    training_plots: list[Plot]
    countdown: Countdown | None

    @property
    def plots(self) -> list[Plot]:
        return [*self.accuracy_plots, *self.training_plots]

    @property
    def claims(self) -> list[ClaimResult]:
        """The paper's claims that this sweep can test."""
        return [each for each in self.findings.claims if each.is_testable]


def make_report(paths: Sequence[Path], options: Options) -> Report:
    """Return the report on output folders, single cells and tables of accuracies. Raise if they hold no result."""
    report = report_on(Study.of(*paths), paths, options)
    if not report.study.columns and not report.curves:
        raise AblateError(
            f"No cell of {listed(list(map(str, paths)))} has a finished evaluation or a step with rollouts, so there "
            "is nothing to report. `python -m ablate status` shows each cell's state."
        )
    return report


def report_on(whole: Study, paths: Sequence[Path], options: Options) -> Report:
    """Return the report on the study that was read from `paths`, even if that has no results yet."""
    warnings, picks = list[str](), []
    if options.select_on:
        candidates = whole
        whole, selections, warnings = select(candidates, options.select_on, options.select_keys)
        picks.append(evidence.selection_sheet(candidates, selections))
        if not any(map(whole.overall_columns, whole.variants)):
            warnings.append("The picked settings have no test scores yet. Rerun them with a test benchmark as eval.")
    study = with_rows(whole := renamed(whole, options.names), options.rows)
    references, curves = baselines(study, options.baseline), lines_by_model(study, options.smoothing)
    if hidden := len(whole.variants) - len(study.variants):
        warnings.append(
            f"--rows hides {hidden} of {len(whole.variants)} rows. The correction for many comparisons still counts "
            "theirs, so that choosing rows makes no difference look surer."
        )
    dynamic_sampling = any(variant.samples_dynamically for variant in study.variants)
    if dynamic_sampling and not options.by_tokens:
        warnings.append("Dynamic sampling adds rollouts to a step. `report --by-tokens` plots against tokens instead.")

    comparisons = compare(whole)
    at_k, comparisons = (_shown(each, study, references) for each in (pass_at_k_tests(whole, comparisons), comparisons))
    accuracies, findings = accuracy_sheets(study, references), make_findings(study, comparisons)
    has_budget = any(each.settings.get("train.max_tokens") for each in study.variants)
    has_second_model = any(cell.second_model_tokens for variant in study.variants for cell in variant.cells)
    counts_tokens = dynamic_sampling or options.by_tokens or has_budget or has_second_model
    if counts_tokens and (tokens := evidence.tokens_sheet(study)).rows:
        accuracies.append(tokens)
    in_training, passes, looks = progress(study), pass_at_k_curves(study), styles(study)
    more = pass_at_k_sheet(passes), evidence.pass_at_k_tests_sheet(at_k), progress_sheet(in_training)
    puzzle, changes = countdown(study), what_changed(study, comparisons)
    return Report(
        title=_title(study),
        subtitle=_subtitle(study, paths),
        answer=answer(study, findings, references),
        questions=_questions(paths),
        study=study,
        options=options,
        warnings=[*warnings, *findings.warnings, *study.warnings()],
        findings=findings,
        changes=evidence.changes_sheet(changes),
        glossary=glossary_sheet(study),
        accuracies=[*picks, *accuracies],
        evidence=[*evidence.findings_sheets(findings), *(sheet for sheet in more if sheet.rows)],
        setup=setup_sheets(study),
        curves=curves,
        accuracy_plots=[*progress_plots(in_training, looks), *pass_at_k_plots(passes, looks)],
        training_plots=training_plots(curves, looks, options.by_tokens),
        countdown=puzzle,
    )


def _shown(tests: Sequence[Comparison], study: Study, references: dict[str, Variant]) -> list[Comparison]:
    """Return the comparisons between the rows that are shown, with a baseline always on the side of `against`."""
    own = [each for each in tests if each.first in study.variants and each.second in study.variants]
    return [each.seen_from(each.second) if each.first in references.values() else each for each in own]


def _questions(paths: Sequence[Path]) -> dict[str, Row]:
    """Return the answers in these folders, the latest of each folder first. With several, a name says whose it is."""
    return {
        f"{path.resolve().name}: {folder.name}" if len(paths) > 1 else folder.name: stored
        for path in paths
        for folder, stored in read_answers(path).items()
        if "sentence" in stored
    }


def _title(study: Study) -> str:
    if not study.variants:
        return "No results yet"
    plain = {variant.objective_name for variant in study.variants if not variant.overridden}
    trained = [x.objective_name if x.objective_name in plain else x.title for x in study.variants if x.trains]
    objectives = list(dict.fromkeys(trained)) or ["base"]
    what = listed(objectives) if len(objectives) <= 3 else counted(len(objectives), "objective")
    return f"{what} on {listed(study.models) if len(study.models) <= 3 else counted(len(study.models), 'model')}"


def _subtitle(study: Study, paths: Sequence[Path]) -> str:
    counts = {
        "cell": len(study.cells),
        "seed": len({cell.seed for cell in study.cells}),
        "benchmark": len({column.benchmark for column in study.columns}),
        "answer": sum(column.entries[x]["n"] for column in study.columns for x in study.cells if x in column.entries),
    }
    folders = listed(list(dict.fromkeys(path.resolve().name for path in paths)))
    return f"{folders}: {', '.join(counted(count, noun) for noun, count in counts.items())}."
