"""A cell's value, as the text that was typed and as plain JSON."""

import ast
import json
import math
import re
import unicodedata
import warnings
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from typing import Any

from ablate.tasks.readers.table import CellError
from ablate.tasks.readers.text import unix_lines

# An escape that JSON allows, but that cannot be written as UTF-8 afterwards.
HALF_CHARACTER = re.compile(
    r"\\(?<!\\\\)u(?:d[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\u)d[c-f]..)", re.IGNORECASE | re.ASCII
)
_PYTHON_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


@dataclass(frozen=True, slots=True)
class Numeral:
    """A JSON number that keeps its spelling, such as 1.50."""

    text: str


@dataclass(frozen=True)
class Doubtful:
    """A cell that may not hold what was typed. It is refused only in a column that a problem is made from."""

    cause: str
    value: str | None = None


def text_of(value: Any) -> str:
    match value:
        case str():
            text = unix_lines(value).strip()
            return text if text.isascii() else _composed(text)
        case None:
            return ""
        case bool():
            return str(value).lower()
        case int():
            return str(value)
        case Numeral():
            return value.text
        case float() | Decimal():
            return "" if math.isnan(value) else digits(Decimal(str(value)))
        case Doubtful():
            raise CellError(value.cause)
        case bytes():
            try:
                return text_of(value.decode())
            except UnicodeDecodeError:
                raise CellError("it holds bytes that are not UTF-8. Store it as text.") from None
    kind = "an object" if isinstance(value, dict) else f"a {type(value).__name__}"
    raise CellError(f"it holds {kind} where one text or number belongs. Store it as text.")


def _composed(text: str) -> str:
    """Text that looks the same is the same: macOS splits off accents, and web pages leave invisible characters."""
    return unicodedata.normalize("NFC", text).strip("\u200b\ufeff").strip()


def digits(number: Decimal) -> str:
    """Without an exponent, or zeros after the point."""
    text = format(number, "f")
    return text.rstrip("0").rstrip(".") if "." in text else text


def json_of(value: Any) -> Any:
    match value:
        case str() | int() | None:
            return value
        case dict():
            return {str(key): json_of(item) for key, item in value.items()}
        case list() | tuple():
            return [json_of(item) for item in value]
        case Numeral():
            return json_of(float(value.text))
        case float() | Decimal():
            return float(value) if math.isfinite(value) else None
        case Doubtful():
            return value.value
        case bytes():
            try:
                return value.decode()
            except UnicodeDecodeError:
                return None
        case date() | time():
            return value.isoformat()
    return str(value)


def is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else value in (None, [], {}) or value != value


def unpacked(value: Any) -> Any:
    """The list or object that a text cell spells, in JSON or as pandas writes it. Any other value as it is."""
    if not isinstance(value, str) or not (text := value.strip()).startswith(("[", "{")):
        return value
    if HALF_CHARACTER.search(text):
        return value
    try:
        return json.loads(text, parse_float=Numeral, strict=False)
    except (ValueError, RecursionError):
        pass
    # Python would join the items of NumPy's ['a' 'b'] into one.
    if re.search(r"''\s+''", _PYTHON_STRING.sub("''", text)):
        return value
    try:
        with warnings.catch_warnings(action="error"):  # a lone backslash: typed by hand, so \frac would be lost
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value
