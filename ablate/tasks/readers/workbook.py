"""Excel workbooks. Every cell is read as text, as from a CSV file."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.utils import get_column_letter
from openpyxl.utils.escape import unescape

from ablate.system.errors import AblateError, first_line
from ablate.tasks.readers.header import SEARCHED_ROWS, Cells, column_names, filled_width, find_header, row_of
from ablate.tasks.readers.number_formats import RETYPE, shown
from ablate.tasks.readers.table import Request, Table, check_size, listed
from ablate.tasks.readers.values import Doubtful, json_of, text_of

_NO_VALUE = Doubtful("its formula has no stored value. Recalculate the file in Excel or LibreOffice and save it.")


def read_workbook(raw: bytes, name: str, request: Request) -> Table:
    try:
        # openpyxl warns of each feature that it would drop on saving.
        with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(io.BytesIO(raw)) as archive:
            check_size(name, size=sum(member.file_size for member in archive.infolist()))
            book = openpyxl.load_workbook(io.BytesIO(raw), read_only=True, data_only=True)
            sheet = _choose_sheet(book, name, request)
            formulas = _formula_cells(raw, archive, sheet.title)
            is_stale = any(
                re.search(rb'fullCalcOnLoad="(?:1|true)"', archive.read(member))
                for member in archive.namelist()
                if member.endswith("workbook.xml")
            )
            records = list(_records(sheet, formulas, is_stale))
    except AblateError:
        raise
    except Exception as error:  # zipfile, zlib, the XML parser and openpyxl each raise their own
        raise AblateError(f"{name} is damaged or is not a workbook ({first_line(error)}). Save it again.") from None
    return _table(records, f"{name}, sheet {sheet.title!r}", request)


def _table(records: list[tuple[int, Cells]], name: str, request: Request) -> Table:
    if not records:
        raise AblateError(f"{name} is empty.")
    start, named = find_header([cells for _, cells in records[:SEARCHED_ROWS]], request)
    header_row, header = records[start]
    names = column_names(header, f"{name}, row {header_row}")
    body = [(row, cells) for row, cells in records[start + 1 :] if cells != header]
    for row, cells in body if named else ():
        # This is how a CSV file with an unquoted comma looks once it has been opened in Excel.
        if len(cells) > len(header):
            raise AblateError(
                f"{name}, cell {get_column_letter(len(cells))}{row}: its column has no name, so the row may be "
                "shifted. Name the column, or clear the cell."
            )

    def place(index: int, column: str) -> str:
        row = body[index][0]
        return f"{name}, cell {get_column_letter(names[column] + 1)}{row}" if column in names else f"{name}, row {row}"

    return Table(name, [row_of(cells, names) for _, cells in body], place, is_spreadsheet=True)


def _choose_sheet(book: Any, name: str, request: Request) -> Any:
    sheets = book.worksheets
    if (chosen := request.file.sheet) is not None:
        fitting = [sheet for sheet in sheets if sheet.title.strip().casefold() == chosen.strip().casefold()]
        cause = f"no sheet {chosen!r}"
    else:
        tops = {
            sheet: top
            for sheet in sheets
            if sheet.sheet_state == "visible"
            and (top := [cells for _, cells in islice(_records(sheet), SEARCHED_ROWS)])
        }
        # A sheet of notes may have the word "Questions" in it, but not as a header with something beside or below it.
        headers = {sheet: find_header(top, request) for sheet, top in tops.items()}
        named = [sheet for sheet, (start, count) in headers.items() if count and start + 1 < len(tops[sheet])]
        wide = [sheet for sheet in named if len(tops[sheet][headers[sheet][0]]) > 1 or not request.needs_gold]
        fitting = sheets = wide or named or list(tops) or sheets[:1]
        cause = "several sheets that may hold the problems"
    if len(fitting) != 1:
        titles = listed([sheet.title for sheet in sheets])
        raise AblateError(f"{name} has {cause}. Set {request.key('sheet')} to one of: {titles}.")
    return fitting[0]


def _formula_cells(raw: bytes, archive: zipfile.ZipFile, title: str) -> set[tuple[int, int]]:
    """openpyxl gives values or formulas, never both. The second pass is slow, so a search for the tag comes first."""
    parts = (member for member in archive.namelist() if "worksheets/" in member)
    if not any(re.search(rb"[<:]f[ >/]", archive.read(part)) for part in parts):
        return set()
    sheet: Any = openpyxl.load_workbook(io.BytesIO(raw), read_only=True)[title]
    sheet.reset_dimensions()
    return {(cell.row, cell.column) for row in sheet.iter_rows() for cell in row if cell.data_type == "f"}


def _records(
    sheet: Any, formulas: set[tuple[int, int]] | None = None, is_stale: bool = False
) -> Iterator[tuple[int, Cells]]:
    """The rows that are not empty, with their numbers."""
    sheet.reset_dimensions()  # some programs state too small a range, and openpyxl would stop at its end
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_cell(cell) for cell in row]
        for position, cell in enumerate(row if formulas else ()):
            # Libraries that cannot calculate store nothing or 0, and ask for a calculation on opening.
            is_unset = (cell.value is None and cell.data_type != "str") or (is_stale and cell.value == 0)
            if is_unset and formulas and (number, position + 1) in formulas:
                cells[position] = _NO_VALUE
        if width := filled_width(cells):
            yield number, cells[:width]


def _cell(cell: Any) -> str | Doubtful | None:
    value = cell.value
    if value is None:
        return None
    if cell.data_type == "e":
        return Doubtful(f"it holds the error {value}. Correct the formula, or format the cell as Text.", value)
    if isinstance(value, str):
        return text_of(unescape(value)) or None
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return shown(value, cell.number_format)
    stamp = json_of(value).removesuffix("T00:00:00")
    return Doubtful(f"Excel made it the date or time {stamp}, as it does with 1/2 and 3:45. {RETYPE}", stamp)
