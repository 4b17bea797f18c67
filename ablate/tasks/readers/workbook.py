"""Read Excel workbooks. Every cell becomes the text that Excel shows, as in a CSV file."""

import io
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import islice
from typing import Any

import openpyxl
from openpyxl.cell.rich_text import CellRichText
from openpyxl.utils.escape import unescape

from ablate.system.errors import AblateError, first_line
from ablate.tasks.readers.columns import (
    SEARCHED_ROWS,
    Record,
    filled_width,
    find_header,
    header_roles,
    table_below_header,
)
from ablate.tasks.readers.table import ReadSettings, Table, check_size
from ablate.tasks.readers.values import SuspectCell, json_of, listed, plain_decimal, text_of

_RETYPE = "Format the column as Text and type the value again."
_NO_VALUE = SuspectCell("its formula has no stored value. Recalculate the file in Excel or LibreOffice and save it.")
_RICH_TEXT = rb"[<:](?:vertAlign|strike)[ />]"
_FORMAT_LITERALS = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].')
_FORMAT_DIGITS = re.compile(r"(?=\.?[#0])([#0,]*)(?:\.([0#?]*))?")


def read_workbook(raw: bytes, name: str, settings: ReadSettings) -> Table:
    try:
        # openpyxl warns of each feature that it would drop on saving.
        with warnings.catch_warnings(action="ignore"), zipfile.ZipFile(io.BytesIO(raw)) as archive:
            check_size(name, size=sum(member.file_size for member in archive.infolist()))
            # openpyxl's fast read-only mode keeps the formatting of shared strings, but not of those within a sheet.
            is_rich, inline = (_xml_contains(archive, part, _RICH_TEXT) for part in (".xml", "worksheets/"))
            book = openpyxl.load_workbook(io.BytesIO(raw), read_only=not inline, data_only=True, rich_text=is_rich)
            sheet = _choose_sheet(book.worksheets, name, settings)
            # openpyxl loads values or formulas, never both, and a second pass is slow.
            formulas = _formula_cells(raw, sheet.title) if _xml_contains(archive, "worksheets/", rb"[<:]f[ >/]") else ()
            is_stale = _xml_contains(archive, "workbook.xml", rb'fullCalcOnLoad="(?:1|true)"')
            sheet_name = f"{name}, sheet {sheet.title!r}"
            records = list(_records(sheet, sheet_name, formulas, is_stale))
    except AblateError:
        raise
    except Exception as error:  # zipfile, zlib, the XML parser and openpyxl each raise their own
        cause = f"is damaged, has a password or is not a workbook ({first_line(error)})"
        raise AblateError(f"{name} {cause}. Save it again as .xlsx, without a password.") from None
    return table_below_header(records, sheet_name, settings)


def _choose_sheet(sheets: list[Any], name: str, settings: ReadSettings) -> Any:
    if (chosen := settings.file.sheet) is not None:
        fitting = [sheet for sheet in sheets if sheet.title.strip().casefold() == chosen.strip().casefold()]
        cause = f"no sheet {chosen!r}"
    else:
        visible = [sheet for sheet in sheets if sheet.sheet_state == "visible"]
        tops = {sheet: top for sheet in visible if (top := list(islice(_records(sheet, name), SEARCHED_ROWS)))}
        # A sheet of notes may contain the word "Questions", but not as a header with cells beside and below it.
        headers = {sheet: find_header(top, header_roles(settings)) for sheet, top in tops.items()}
        named = [sheet for sheet, (start, known) in headers.items() if known and start + 1 < len(tops[sheet])]
        wide = [sheet for sheet in named if len(tops[sheet][headers[sheet][0]].cells) > 1 or not settings.needs_gold]
        fitting = sheets = wide or named or list(tops) or sheets[:1]
        cause = "several sheets that may hold the problems"
    if len(fitting) != 1:
        titles = listed([sheet.title for sheet in sheets])
        raise AblateError(f"{name} has {cause}. Set {settings.key('sheet')} to one of: {titles}.")
    return fitting[0]


def _xml_contains(archive: zipfile.ZipFile, part: str, pattern: bytes) -> bool:
    return any(re.search(pattern, archive.read(member)) for member in archive.namelist() if part in member)


def _formula_cells(raw: bytes, title: str) -> set[tuple[int, int]]:
    sheet: Any = openpyxl.load_workbook(io.BytesIO(raw), read_only=True)[title]
    sheet.reset_dimensions()
    return {(cell.row, cell.column) for row in sheet.iter_rows() for cell in row if cell.data_type == "f"}


def _records(
    sheet: Any, name: str, formulas: Collection[tuple[int, int]] = (), is_stale: bool = False
) -> Iterator[Record]:
    """Yield the rows that are not empty. `is_stale` says that the file asks to be recalculated when it is opened."""
    if sheet.parent.read_only:
        sheet.reset_dimensions()  # some programs state too small a range, and openpyxl would stop at its end
    for number, row in enumerate(sheet.iter_rows(), 1):
        cells = [_parse_cell(cell, (number, column) in formulas, is_stale) for column, cell in enumerate(row, 1)]
        if width := filled_width(cells):
            yield Record(f"{name}, row {number}", cells[:width])


def _parse_cell(cell: Any, is_formula: bool, is_stale: bool) -> str | SuspectCell | None:
    value = cell.value
    # Libraries that cannot calculate store nothing or 0 as a formula's value.
    if is_formula and ((value is None and cell.data_type != "str") or (is_stale and value == 0)):
        return _NO_VALUE
    if value is not None and cell.data_type == "e":
        return SuspectCell(f"it holds the error {value}. Correct the formula, or format the cell as Text.", value)
    if isinstance(value, CellRichText):
        runs = [(str(run), getattr(run, "font", None)) for run in value]
        if any(font and font.strike for _, font in runs):
            return SuspectCell("a part of its text is struck through. Delete that part.", str(value))
        value = "".join(_with_script(text, font and font.vertAlign) for text, font in runs)
    if isinstance(value, str | None):
        return text_of(unescape(value or "")) or None
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        return _format_number(value, cell.number_format)
    stamp = json_of(value).removesuffix("T00:00:00")
    return SuspectCell(f"Excel made it the date or time {stamp}, as it does with 1/2 and 3:45. {_RETYPE}", stamp)


def _with_script(text: str, alignment: str | None) -> str:
    """Write raised or lowered text as LaTeX does, so that 2³ does not become 23. The "nd" of 2nd stays as it is."""
    sign, inner = {"superscript": "^", "subscript": "_"}.get(alignment or ""), text.strip()
    if not sign or inner in ("", "st", "nd", "rd", "th"):
        return text
    return text.replace(inner, f"{sign}{inner}" if len(inner) == 1 else f"{sign}{{{inner}}}")


def _format_number(value: float, number_format: str) -> str | SuspectCell:
    """Apply the format's zeros, fraction and percent sign, but not its currency or thousands separators."""
    number = Decimal(f"{value:.15g}")  # Excel's precision, which hides the tail of 0.1 + 0.2
    if not abs(value) < 1e15:
        return SuspectCell(f"Excel keeps only 15 digits of a number, and this one has more. {_RETYPE}", str(value))
    pattern = _FORMAT_LITERALS.sub("", number_format).partition(";")[0]
    sign, percent = "-" if number < 0 else "", "%" if "%" in pattern else ""
    size = abs(number) * (100 if percent else 1)
    if fraction := re.search(r"[?#0]/(\d+|[?#]+)", pattern):
        exact = Fraction(size).limit_denominator(10 ** len(fraction[1]) - 1)
        if abs(exact - Fraction(size)) > 1e-12:
            return _rounded_cell(plain_decimal(number))
        whole, rest = divmod(exact, 1)
        return sign + (f"{whole} {rest}" if whole and rest and " " in pattern.strip() else str(exact))
    if not (places := _FORMAT_DIGITS.search(pattern)) or "E" in pattern.upper():
        return sign + plain_decimal(size) + percent
    integer, _, decimals = plain_decimal(size).partition(".")
    if len(decimals) > len(allowed := places[2] or ""):
        return _rounded_cell(sign + plain_decimal(size) + percent)
    decimals = decimals.ljust(allowed.count("0"), "0")
    return sign + integer.zfill(places[1].count("0")) + (f".{decimals}" if decimals else "") + percent


def _rounded_cell(text: str) -> SuspectCell:
    return SuspectCell(f"it holds {text}, but its format shows it rounded. {_RETYPE}", text)
