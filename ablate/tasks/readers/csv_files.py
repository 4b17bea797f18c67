"""Read CSV and TSV. Every cell stays text."""

import csv
import io
import re
from collections.abc import Iterator, Sequence, Set
from itertools import islice

from ablate.system.errors import AblateError
from ablate.tasks.readers.columns import SEARCHED_ROWS, Record, find_header, header_roles, table_below_header
from ablate.tasks.readers.table import MAX_BYTES, ReadSettings, Table, check_size
from ablate.tasks.readers.values import SuspectCell, text_of

_NAMED_DELIMITERS = {"tab": "\t", "\\t": "\t", "comma": ",", "semicolon": ";", "pipe": "|"}
_EXCEL_HINT = re.compile(r'"?sep=(.)"?[,;\t]*(?=\n)', re.IGNORECASE)
_EXCEL_ERROR = re.compile(r"#(?:N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!|SPILL!|##+)")
_EXCEL_TEXT = re.compile(r'="([^"]*)"')  # how exporters keep Excel from dropping the zeros of 007


def read_csv(text: str, name: str, usual_delimiter: str, settings: ReadSettings) -> Table:
    if hint := _EXCEL_HINT.match(text):
        text, usual_delimiter = text[hint.end() :], hint[1]
    delimiter = _chosen_delimiter(settings) or find_delimiter(text, header_roles(settings), usual_delimiter)
    return table_below_header(list(_records(text, name, delimiter, strict=True)), name, settings, delimiter)


def find_delimiter(text: str, roles: Sequence[Set[str]], usual: str = ",") -> str:
    """Return the delimiter that yields a header with a name for the most `roles`. Prose misleads csv.Sniffer."""

    def fit(delimiter: str) -> tuple[int, int]:
        records = list(islice(_records(text[: 10**6], "", delimiter, strict=False), SEARCHED_ROWS)) or [Record("", [])]
        start, known = find_header(records, roles)
        return known, len(records[start].cells)

    return max([usual, *",;\t|"], key=fit)


def _chosen_delimiter(settings: ReadSettings) -> str | None:
    if (chosen := settings.file.delimiter) is None:
        return None
    chosen = _NAMED_DELIMITERS.get(chosen.lower(), chosen)
    if len(chosen) != 1 or chosen in '"\r\n':
        raise AblateError(f"Set {settings.key('delimiter')} to one character, or to tab, comma or semicolon.")
    return chosen


def _records(text: str, name: str, delimiter: str, *, strict: bool) -> Iterator[Record]:
    """Yield the rows that are not empty. After a cell of several lines, a row's number differs from its line's."""
    csv.field_size_limit(MAX_BYTES)
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=delimiter != " ", strict=strict)
    line = 1
    try:
        for row, fields in enumerate(reader, 1):
            if any(cells := [_parse_cell(field) for field in fields]):
                yield Record(f"{name}, line {line}" + (f" (spreadsheet row {row})" if row != line else ""), cells)
            line = reader.line_num + 1
            check_size(name, rows=row - SEARCHED_ROWS)
    except csv.Error:
        raise AblateError(
            f"{name}, line {line}: a quote opens a cell and does not close at its end. Put the whole cell in quotes "
            'and double those inside it (""), or save the file again if it was cut short.'
        ) from None


def _parse_cell(field: str) -> str | SuspectCell | None:
    if _EXCEL_ERROR.fullmatch(text := text_of(field)):
        return SuspectCell(f"it holds the spreadsheet error {text}. Correct the cell and save the file again.", text)
    protected = _EXCEL_TEXT.fullmatch(text)
    return (protected[1] if protected else text) or None
