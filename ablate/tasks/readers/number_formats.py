"""A spreadsheet's number as its format shows it. openpyxl gives the format, but does not apply it."""

import re
from decimal import Decimal
from fractions import Fraction

from ablate.tasks.readers.values import Doubtful, digits

RETYPE = "Format the column as Text and type the value again."

_LITERALS = re.compile(r'"[^"]*"|\[[^\]]*\]|[\\_*].')
_PLACES = re.compile(r"(?=\.?[#0])([#0,]*)(?:\.([0#?]*))?")


def shown(value: float, number_format: str) -> str | Doubtful:
    """With the format's zeros, fraction and percent sign, but without its currency or thousands separators."""
    number = Decimal(f"{value:.15g}")  # Excel's precision, which hides the tail of 0.1 + 0.2
    if not abs(value) < 1e15:
        return Doubtful(f"Excel keeps only 15 digits of a number, and this one has more. {RETYPE}", str(value))
    if number_format == "General":
        return digits(number)
    pattern = _LITERALS.sub("", number_format).partition(";")[0]
    sign, percent = "-" * (number < 0), "%" * ("%" in pattern)
    size = abs(number) * (100 if percent else 1)
    if fraction := re.search(r"[?#0]/(\d+|[?#]+)", pattern):
        exact = Fraction(size).limit_denominator(10 ** len(fraction[1]) - 1)
        if abs(exact - Fraction(size)) > 1e-12:
            return _rounded(digits(number))
        whole, rest = divmod(exact, 1)
        return sign + (f"{whole} {rest}" if whole and rest and " " in pattern.strip() else str(exact))
    if not (places := _PLACES.search(pattern)) or "E" in pattern.upper():
        return sign + digits(size) + percent
    integer, _, decimals = digits(size).partition(".")
    allowed = places[2] or ""
    if len(decimals) > len(allowed):
        return _rounded(sign + digits(size) + percent)
    decimals = decimals.ljust(allowed.count("0"), "0")
    return sign + integer.zfill(places[1].count("0")) + (f".{decimals}" if decimals else "") + percent


def _rounded(text: str) -> Doubtful:
    return Doubtful(f"it holds {text}, but its format shows it rounded. {RETYPE}", text)
