"""All that a report says, apart from any format."""

from dataclasses import dataclass
from pathlib import Path

from ablate.analysis.figures.countdown import Countdown, countdown
from ablate.analysis.figures.curves import Line, lines_by_model
from ablate.analysis.inference.findings import Findings, find
from ablate.analysis.selection import select
from ablate.analysis.study import Study
from ablate.analysis.tables import evidence
from ablate.analysis.tables.accuracies import accuracy_sheets
from ablate.analysis.tables.sheet import Sheet
from ablate.analysis.words import counted, listed
from ablate.system.errors import AblateError


@dataclass(frozen=True)
class Report:
    title: str
    extent: str
    study: Study
    cautions: list[str]
    findings: Findings
    accuracies: list[Sheet]
    evidence: list[Sheet]
    curves: dict[str, list[Line]]
    countdown: Countdown | None


def make_report(path: Path, select_on: str | None = None, by_tokens: bool = False) -> Report:
    study, cautions, picks = Study.of(path), [], []
    if select_on:
        study, choices, cautions = select(study, select_on)
        picks.append(evidence.selection_sheet(choices))
        if not any(map(study.deciding_columns, study.variants)):
            cautions.append("The picks have no test scores yet. Run them again with a test benchmark as eval.")
    curves = lines_by_model(study, by_tokens)
    refills = any(each.settings.get("objective.max_rounds", 1) > 1 for each in study.variants)
    if refills and not by_tokens:
        cautions.append("Refills take more rollouts for a step. `report --by-tokens` draws the curves against tokens.")
    if not study.columns and not curves:
        raise AblateError(
            f"No cell of {path} has a finished evaluation or a step with rollouts, so there is nothing to report. "
            "`python -m ablate status` shows where they stand."
        )
    accuracies, findings, puzzle = accuracy_sheets(study), find(study), countdown(study)
    if (refills or by_tokens) and (tokens := evidence.tokens_sheet(study)).rows:
        accuracies.append(tokens)
    return Report(
        title=_title(study),
        extent=_extent(study, path),
        study=study,
        cautions=[*cautions, *findings.cautions, *study.cautions()],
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


def _extent(study: Study, path: Path) -> str:
    counts = {
        "cell": len(study.cells),
        "seed": len({cell.seed for cell in study.cells}),
        "benchmark": len({column.benchmark for column in study.columns}),
        "answer": sum(entry["n"] for column in study.columns for entry in column.entries.values()),
    }
    return f"{path.resolve().name}: {', '.join(counted(count, noun) for noun, count in counts.items())}."
