"""Render a sheet for the terminal, as Markdown and as CSV."""

import csv
import io
import re
import shutil
import sys
from collections.abc import Sequence
from textwrap import fill

from rich.cells import cell_len

from ablate.analysis.tables.sheet import BOLD, Entry, Sheet, Value
from ablate.system.progress import printable


def for_terminal(sheet: Sheet) -> str:
    """Return the sheet as aligned text. In a narrow terminal, each interval goes below its number."""
    headings = [heading.text for heading in sheet.headings]
    lines = _aligned([headings, *([_full_text(entry) for entry in row] for row in sheet.rows)], "  ")
    if max(map(cell_len, lines)) > _width():
        halves = [half for row in sheet.rows for half in ([each.text for each in row], list(map(_annotations, row)))]
        lines = _aligned([headings, *filter(any, halves)], "  ")
    lines = [line.rstrip() for line in lines]
    lines.insert(1, "-" * max(map(cell_len, lines)))
    return "\n".join([sheet.title, "", *lines, *(wrapped(note) for note in sheet.notes if note != BOLD)]) + "\n"


def wrapped(text: str, start: str = "") -> str:
    """Wrap text to the terminal's width, with `start` as a hanging prefix."""
    return fill(text, _width(), initial_indent=start, subsequent_indent=" " * len(start), break_on_hyphens=False)


def as_markdown(sheet: Sheet) -> str:
    rows = [[markdown(heading.text) for heading in sheet.headings], ["---"] * len(sheet.headings)]
    for row in sheet.rows:
        rows.append([f"**{markdown(_full_text(e))}**" if e.strong else markdown(_full_text(e)) for e in row])
    has_prose = any(heading.is_prose for heading in sheet.headings)
    lines = [" | ".join(row) for row in rows] if has_prose else _aligned(rows, " | ")
    table = "\n".join(f"| {line} |" for line in lines)
    return "\n\n".join([f"## {markdown(sheet.title)}", table, *map(markdown, sheet.notes)]) + "\n"


def markdown(text: str) -> str:
    """Escape plain text for Markdown."""
    escaped = re.sub(r"[\\|<>*`$\[&~#]|\b_+|_+\b", lambda match: "\\" + "\\".join(match[0]), printable(text))
    return escaped.replace("\n", "<br>")


def as_csv(sheet: Sheet) -> str:
    """Return the sheet as CSV. Non-ASCII text gets a byte-order mark, without which Excel misreads UTF-8."""
    text = "".join(csv_lines(sheet))
    return text if text.isascii() else f"\ufeff{text}"


def csv_lines(sheet: Sheet) -> list[str]:
    """Return the CSV of the header, and then that of each row."""
    names, rows = sheet.records()
    table: list[Sequence[Value]] = [names, *rows]
    lines = []
    for row in table:
        stream = io.StringIO()
        csv.writer(stream, lineterminator="\n").writerow(map(_escape_formula, row))
        lines.append(stream.getvalue())
    return lines


def _escape_formula(value: Value) -> Value:
    """Quote text that starts like a formula, which a spreadsheet would run."""
    if not isinstance(value, str):
        return value
    return f"'{printable(value)}" if re.match(r"\s*[=+\-@＝＋－＠]", value) else printable(value)  # noqa: RUF001


def _full_text(entry: Entry) -> str:
    return f"{entry.text} {_annotations(entry)}".rstrip()


def _annotations(entry: Entry) -> str:
    return " ".join(filter(None, [entry.detail, entry.mark and f"[{entry.mark}]"]))


def _aligned(rows: Sequence[Sequence[str]], between: str) -> list[str]:
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [
        between.join(text + " " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True))
        for row in rows
    ]


def _width() -> int:
    """Return the terminal's width. Output to a file or a pipe is never wrapped, so that grep works."""
    return max(shutil.get_terminal_size().columns, 60) if sys.stdout.isatty() else sys.maxsize
