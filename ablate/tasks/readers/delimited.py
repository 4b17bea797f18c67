"""CSV and TSV. Every cell is text."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from ablate.system.errors import AblateError
from ablate.tasks.readers.header import SEARCHED_ROWS, Cells, column_names, filled_width, find_header, row_of
from ablate.tasks.readers.table import MAX_BYTES, Request, Table, check_size
from ablate.tasks.readers.values import Doubtful, text_of

_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.IGNORECASE)
_EXCEL_ERROR = re.compile(r"#(?:N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|##+)")
_EXCEL_TEXT = re.compile(r'="([^"]*)"')  # how exporters keep Excel from dropping the zeros of 007


class _Record(NamedTuple):
    line: int
    row: int  # in a spreadsheet, where a cell of several lines takes one
    cells: Cells


def read_delimited(text: str, name: str, usual_delimiter: str, request: Request) -> Table:
    hint = _EXCEL_HINT.match(text)
    if hint:
        text = text[hint.end() - 1 :]
    delimiter = _delimiter(text, hint[1] if hint else usual_delimiter, request)
    records = list(_records(text, name, delimiter, strict=True))
    if not records:
        raise AblateError(f"{name} is empty.")
    start, named = find_header([record.cells for record in records[:SEARCHED_ROWS]], request)
    header = records[start]
    names = column_names(header.cells, _place(name, header))
    # Files that were joined end to end repeat their header.
    body = [record for record in records[start + 1 :] if record.cells != header.cells]
    if named:  # otherwise the missing header is the cause to report
        _refuse_ragged(header, body, name, delimiter)
    rows = [row_of(record.cells, names) for record in body]
    return Table(
        name, rows, lambda index, _: _place(name, body[index]), is_spreadsheet=True, has_semicolons=delimiter == ";"
    )


def _delimiter(text: str, usual: str, request: Request) -> str:
    """The one that yields a header. csv.Sniffer counts characters, and the commas of prose mislead it."""
    if (chosen := request.file.delimiter) is not None:
        chosen = _NAMED_DELIMITERS.get(chosen.lower(), chosen)
        if len(chosen) != 1 or chosen in '"\r\n':
            raise AblateError(f"Set {request.key('delimiter')} to one character, or to tab, comma or semicolon.")
        return chosen

    def fit(delimiter: str) -> tuple[int, int]:
        records = islice(_records(text[: 10**6], "", delimiter, strict=False), SEARCHED_ROWS)
        rows = [record.cells for record in records] or [[]]
        start, named = find_header(rows, request)
        return named, len(rows[start])

    return max([usual, *",;\t|"], key=fit)


def _records(text: str, name: str, delimiter: str, *, strict: bool) -> Iterator[_Record]:
    """The rows that are not empty."""
    csv.field_size_limit(MAX_BYTES)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict)
    line = 1
    try:
        for row, fields in enumerate(reader, 1):
            if any(cells := [_cell(field) for field in fields]):
                yield _Record(line, row, cells)
            line = reader.line_num + 1
            check_size(name, rows=row - SEARCHED_ROWS)
    except csv.Error:
        raise AblateError(
            f"{name}, line {line}: a quote opens a cell and does not close at its end. Put the whole cell in quotes "
            'and double those inside it (""), or save the file again if it was cut short.'
        ) from None


def _cell(field: str) -> str | Doubtful | None:
    text = text_of(field)
    if _EXCEL_ERROR.fullmatch(text):
        return Doubtful(f"it holds the spreadsheet error {text}. Correct the cell and save the file again.", text)
    protected = _EXCEL_TEXT.fullmatch(text)
    return (protected[1] if protected else text) or None


def _refuse_ragged(header: _Record, body: list[_Record], name: str, delimiter: str) -> None:
    named = filled_width(header.cells)
    # Some programs end the header, or else every row, with a delimiter. In one row alone it is a sign of a shift.
    lengths = {len(record.cells) for record in body}
    expected = max(named, min(lengths)) if len(lengths) == 1 else len(header.cells)
    for record in body:
        if len(record.cells) != expected or filled_width(record.cells) > named:
            count = len(record.cells)
            fix = (
                f"Put quotes around cells that contain {delimiter!r}, and name every column"
                if count > named
                else "Add the missing cells, and put quotes around cells of several lines"
            )
            raise AblateError(f"{_place(name, record)}: the header has {named} cells and this row {count}. {fix}.")


def _place(name: str, record: _Record) -> str:
    return f"{name}, line {record.line}" + (f" (spreadsheet row {record.row})" if record.row != record.line else "")
