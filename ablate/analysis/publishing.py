"""Render a report for the terminal, and as a folder of files."""

import json
from collections.abc import Mapping
from pathlib import Path

from ablate.analysis import paper
from ablate.analysis.figures.countdown import countdown_sheet, draw_countdown
from ablate.analysis.figures.curves import caption, draw_curves
from ablate.analysis.figures.forest import CAPTION, draw_forest
from ablate.analysis.inference import claims, collapse
from ablate.analysis.inference.comparisons import sign_tests
from ablate.analysis.page import page
from ablate.analysis.report import Report
from ablate.analysis.tables.latex import as_latex, document
from ablate.analysis.tables.text import as_csv, as_markdown, for_terminal, markdown, wrapped
from ablate.system.errors import AblateError
from ablate.system.files import atomic_write, write_json

MANIFEST = ".report.json"  # lists the files that the next report may replace
MIN_SIGN_TEST_SIZE = 6  # a smaller sign test cannot reach p = 0.05, so the terminal omits it


def terminal_text(report: Report) -> str:
    """Return the report as plain text. The findings come last, so that they stay on the screen."""
    has_signs = any(each.wins + each.losses >= MIN_SIGN_TEST_SIZE for each in sign_tests(report.findings.comparisons))
    shown = ["effects"] if report.findings.factorials else ["wins"] if has_signs else []
    sheets = [*report.accuracies, *(sheet for sheet in report.evidence if sheet.name in shown)]
    lines = [*map(for_terminal, sheets)]
    for model, sentences in report.findings.sentences.items():
        lines += [f"Findings for {model}", *(wrapped(sentence, "  - ") for sentence in sentences), ""]
    lines.append("The paper's claims")
    for each in report.findings.claims:
        lines.append(wrapped(f"{each.claim}: {each.verdict.upper()}. {each.reason}", "  - "))
        lines += [wrapped(line, "      ") for line in each.evidence]
    return "\n".join([*lines, "", *(wrapped(warning, "Note: ") for warning in report.warnings)]).rstrip() + "\n"


def report_files(report: Report) -> dict[str, bytes]:
    """Return the contents of the report's folder, by file name."""
    sheets, pictures = [*report.accuracies, *report.evidence], {}
    if report.curves:
        pictures["figure1"] = draw_curves(report.curves)
    if report.findings.factorials:
        pictures["forest"] = draw_forest(report.findings.factorials)
    if report.countdown:
        pictures["figure2"] = draw_countdown(report.countdown)
        sheets.append(countdown_sheet(report.countdown))
    texts = {
        f"{sheet.name}.{ending}": write(sheet)
        for sheet in sheets
        for ending, write in (("md", as_markdown), ("csv", as_csv), ("tex", as_latex))
    }
    texts["report.tex"] = document(sheets, [f"{name}.pdf" for name in pictures])
    texts["report.md"] = "\n".join([_findings_in_markdown(report), *map(as_markdown, sheets)])
    texts["index.html"] = page(report)
    files = {f"{name}.{ending}": content for name, each in pictures.items() for ending, content in each.items()}
    return files | {name: text.encode(errors="replace") for name, text in texts.items()}


def check_destination(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise AblateError(f"{folder} is a file. Give a folder as --out.")


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write the files, and delete those left from an earlier report. No other file is touched."""
    earlier = _earlier_files(folder)
    if taken := sorted(name for name in files if name not in earlier and (folder / name).exists()):
        raise AblateError(f"{folder / taken[0]} is not from an earlier report. Move it, or choose another --out.")
    write_json(folder / MANIFEST, sorted({*earlier, *files}))
    for name in earlier - set(files):
        (folder / name).unlink()
    for name, content in files.items():
        with atomic_write(folder / name) as draft:
            draft.write_bytes(content)
    write_json(folder / MANIFEST, sorted(files))


def _earlier_files(folder: Path) -> set[str]:
    try:
        names = json.loads((folder / MANIFEST).read_bytes())
        return {file.name for file in folder.iterdir() if file.name in names}
    except (FileNotFoundError, ValueError, TypeError):
        return set()


def _findings_in_markdown(report: Report) -> str:
    lines = [f"# {markdown(report.title)}", "", markdown(report.subtitle), ""]
    lines += [f"> {markdown(warning)}\n" for warning in report.warnings]
    for model, sentences in report.findings.sentences.items():
        lines += [f"## Findings for {markdown(model)}", "", *(f"- {markdown(each)}" for each in sentences), ""]
    if report.findings.factorials:
        lines += ["## Effects", "", f"![{CAPTION}](forest.png)", ""]
    lines += [f"## The claims of {paper.CREDIT}", ""]
    for each in report.findings.claims:
        lines += [f"- {each.claim}: **{each.verdict}**. {markdown(each.reason)}"]
        lines += [f"  - {markdown(line)}" for line in each.evidence]
    lines += ["", claims.RULE, ""]
    if report.curves:
        lines += ["## Figure 1", "", f"![{caption(report.curves)}](figure1.png)", "", collapse.RULE, ""]
    return "\n".join(lines)
