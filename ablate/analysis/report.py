"""Assemble the contents of a report, independent of the output format."""

from dataclasses import dataclass
from pathlib import Path

from ablate.analysis.figures.countdown import Countdown, countdown
from ablate.analysis.figures.curves import Line, lines_by_model
from ablate.analysis.inference.findings import Findings, make_findings
from ablate.analysis.selection import select
from ablate.analysis.study import Study
from ablate.analysis.tables import evidence
from ablate.analysis.tables.accuracies import accuracy_sheets
from ablate.analysis.tables.sheet import Sheet
from ablate.analysis.words import counted, listed
from ablate.system.errors import AblateError


@dataclass(frozen=True)
class Report:
    """Everything that a report shows: its findings, its tables and the data of its figures."""

    title: str
    subtitle: str
    study: Study
    warnings: list[str]
    findings: Findings
    accuracies: list[Sheet]
    evidence: list[Sheet]
    curves: dict[str, list[Line]]
    countdown: Countdown | None


def make_report(path: Path, select_on: str | None = None, by_tokens: bool = False) -> Report:
    study, warnings, picks = Study.of(path), list[str](), []
    if select_on:
        study, selections, warnings = select(study, select_on)
        picks.append(evidence.selection_sheet(selections))
        if not any(map(study.overall_columns, study.variants)):
            warnings.append("The picked settings have no test scores yet. Rerun them with a test benchmark as eval.")
    curves = lines_by_model(study, by_tokens)
    dynamic_sampling = any(each.settings.get("objective.max_rounds", 1) > 1 for each in study.variants)
    if dynamic_sampling and not by_tokens:
        warnings.append("Dynamic sampling adds rollouts to a step. `report --by-tokens` plots against tokens instead.")
    if not study.columns and not curves:
        raise AblateError(
            f"No cell of {path} has a finished evaluation or a step with rollouts, so there is nothing to report. "
            "`python -m ablate status` shows each cell's state."
        )
    accuracies, findings, puzzle = accuracy_sheets(study), make_findings(study), countdown(study)
    has_budget = any(each.settings.get("train.max_tokens") for each in study.variants)
    if (dynamic_sampling or by_tokens or has_budget) and (tokens := evidence.tokens_sheet(study)).rows:
        accuracies.append(tokens)
    return Report(
        title=_title(study),
        subtitle=_subtitle(study, path),
        study=study,
        warnings=[*warnings, *findings.warnings, *study.warnings()],
        findings=findings,
        accuracies=[*picks, *accuracies],
        evidence=evidence.findings_sheets(findings),
        curves=curves,
        countdown=puzzle,
    )


def _title(study: Study) -> str:
    objectives = list(dict.fromkeys(variant.objective for variant in study.variants if variant.trains)) or ["base"]
    what = listed(objectives) if len(objectives) <= 3 else counted(len(objectives), "objective")
    return f"{what} on {listed(study.models) if len(study.models) <= 3 else counted(len(study.models), 'model')}"


def _subtitle(study: Study, path: Path) -> str:
    counts = {
        "cell": len(study.cells),
        "seed": len({cell.seed for cell in study.cells}),
        "benchmark": len({column.benchmark for column in study.columns}),
        "answer": sum(entry["n"] for column in study.columns for entry in column.entries.values()),
    }
    return f"{path.resolve().name}: {', '.join(counted(count, noun) for noun, count in counts.items())}."
