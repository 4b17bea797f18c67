"""Render a report for the terminal, and as a folder of files."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ablate.analysis import paper
from ablate.analysis.figures import forest
from ablate.analysis.figures.countdown import countdown_sheet, draw_countdown
from ablate.analysis.figures.layout import figures_of
from ablate.analysis.figures.lines import draw
from ablate.analysis.inference import claims
from ablate.analysis.inference.comparisons import sign_tests
from ablate.analysis.inference.findings import MAX_VARIANTS
from ablate.analysis.page import saved_page
from ablate.analysis.report import Report
from ablate.analysis.tables.latex import as_latex, document, figure_as_latex
from ablate.analysis.tables.sheet import Sheet
from ablate.analysis.tables.text import as_csv, as_markdown, for_terminal, markdown, wrapped
from ablate.store import collapse
from ablate.system.errors import AblateError
from ablate.system.files import atomic_write, write_json

MANIFEST = ".report.json"  # lists the files that the next report may replace
MIN_SIGN_TEST_SIZE = 6  # a smaller sign test cannot reach p = 0.05, so the terminal omits it


@dataclass(frozen=True)
class _Picture:
    name: str
    caption: str
    is_wide: bool  # whether it spans both columns of a paper
    files: dict[str, bytes]  # by format


def terminal_text(report: Report) -> str:
    """Return the report as plain text. The answer comes first and again last, where it stays on the screen."""
    has_signs = any(each.wins + each.losses >= MIN_SIGN_TEST_SIZE for each in sign_tests(report.findings.comparisons))
    shown = ["effects"] if report.findings.factorials else ["wins"] if has_signs else []
    sheets = [*report.accuracies, *(sheet for sheet in report.evidence if sheet.name in shown)]
    lines = [answer := wrapped(" ".join(report.answer)), "", *map(for_terminal, sheets)]
    for model, sentences in report.findings.sentences.items():
        lines += [f"Findings for {model}", *(wrapped(sentence, "  - ") for sentence in sentences), ""]
    lines += _changes_as_lines(report)
    if report.claims:
        lines.append("The paper's claims")
        for each in report.claims:
            lines.append(wrapped(f"{each.claim}: {each.verdict.upper()}. {each.reason}", "  - "))
            lines += [wrapped(line, "      ") for line in each.evidence]
        lines.append("")
    return "\n".join([*lines, *(wrapped(each, "Note: ") for each in report.warnings), f"In short: {answer}"]) + "\n"


def _changes_as_lines(report: Report) -> list[str]:
    """Return what training changed in each row, unless the rows are too many for a terminal."""
    if not 0 < len(report.changes.rows) <= MAX_VARIANTS:
        return []
    lines = [report.changes.title]
    for model, row, sentences in report.changes.rows:
        name = f"{row.text} on {model.text}" if report.study.models[1:] else row.text
        lines.append(wrapped(f"{name}: {sentences.text}", "  - "))
    return [*lines, ""]


def report_files(report: Report) -> dict[str, bytes]:
    """Return the contents of the report's folder, by file name."""
    pictures, sheets, texts = _pictures(report), _sheets(report), table_files(report)
    texts |= {f"{x.name}_figure.tex": figure_as_latex(x.name, x.caption, x.is_wide) for x in pictures}
    order = [*(x.name for x in report.accuracies), *(f"{x.name}_figure" for x in pictures), *(x.name for x in sheets)]
    floats = {name: texts[f"{name}.tex"] for name in order}
    texts["report.tex"] = document(report.title, [" ".join(report.answer), *report.warnings], floats)
    texts["report.md"] = "\n".join([_findings_in_markdown(report, pictures), *map(as_markdown, sheets)])
    texts["index.html"] = saved_page(report, texts)
    files = {f"{each.name}.{ending}": content for each in pictures for ending, content in each.files.items()}
    return files | {name: text.encode(errors="replace") for name, text in texts.items()}


def table_files(report: Report) -> dict[str, str]:
    """Return each table as Markdown, CSV and LaTeX, by file name."""
    return {
        f"{sheet.name}.{ending}": write(sheet)
        for sheet in _sheets(report)
        for ending, write in (("md", as_markdown), ("csv", as_csv), ("tex", as_latex))
    }


def _sheets(report: Report) -> list[Sheet]:
    changes = [report.changes] if report.changes.rows else []
    puzzle = [countdown_sheet(report.countdown)] if report.countdown else []
    return [*report.accuracies, *changes, report.glossary, *report.evidence, *puzzle, *report.setup]


def _pictures(report: Report) -> list[_Picture]:
    figures = [figure for plot in report.plots for figure in figures_of(plot)]
    found = [_Picture(own.name, f"{own.title}. {own.caption}", own.is_wide, draw(own)) for own in figures]
    if factorials := report.findings.factorials:
        found.insert(0, _Picture("forest", forest.caption(factorials), True, forest.draw_forest(factorials)))
    if puzzle := report.countdown:
        caption = f"Each objective's answer to one puzzle: {puzzle.question} {puzzle.note}"
        found.append(_Picture("figure2", caption, True, draw_countdown(puzzle)))
    return found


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


def _findings_in_markdown(report: Report, pictures: Sequence[_Picture]) -> str:
    lines = [f"# {markdown(report.title)}", "", markdown(" ".join(report.answer)), "", markdown(report.subtitle), ""]
    lines += [f"> {markdown(warning)}\n" for warning in report.warnings]
    for model, sentences in report.findings.sentences.items():
        lines += [f"## Findings for {markdown(model)}", "", *(f"- {markdown(each)}" for each in sentences), ""]
    if report.claims:
        lines += [f"## The claims of {paper.CREDIT}", ""]
        for each in report.claims:
            lines += [f"- {each.claim}: **{each.verdict}**. {markdown(each.reason)}"]
            lines += [f"  - {markdown(line)}" for line in each.evidence]
        lines += ["", claims.RULE, ""]
    if pictures:
        lines += ["## Figures", "", *(f"![{x.name}]({x.name}.png)\n\n{markdown(x.caption)}\n" for x in pictures)]
    return "\n".join([*lines, collapse.RULE, ""] if report.curves else lines)
