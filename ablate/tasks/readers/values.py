"""Convert a cell's value to the text that was typed, or to plain JSON."""

import ast
import json
import math
import re
import unicodedata
import warnings
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, time
from decimal import Decimal
from typing import Any

from ablate.config.escapes import lost_command
from ablate.tasks.readers.text import unix_lines

# JSON allows this escape, but the result cannot be written as UTF-8.
LONE_SURROGATE = re.compile(
    r"\\(?<!\\\\)u(?:d[89ab]..(?!\\ud[c-f])|(?<!\\ud[89ab]..\\u)d[c-f]..)", re.IGNORECASE | re.ASCII
)
_PYTHON_STRING = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\"""")


class CellError(Exception):
    """A cell cannot be used. The message gives the cause and the fix, and `Row.read` adds the place."""


class JsonNumber(str):
    """A JSON number that keeps its spelling, such as 1.50."""


@dataclass(frozen=True)
class SuspectCell:
    """A spreadsheet cell that may not hold what was typed. It is refused only if a problem is made from it."""

    cause: str
    value: str | None = None


def text_of(value: Any) -> str:
    """Return a cell as the text that was typed, or raise `CellError` if it is not one text or number."""
    match value:
        case str():
            # macOS stores accents as separate characters, and web pages leave invisible ones.
            text = unix_lines(str(value)).strip()
            return text if text.isascii() else unicodedata.normalize("NFC", text).strip("\u200b\ufeff").strip()
        case None:
            return ""
        case int():
            return str(value).lower()  # a bool is spelt as in JSON
        case float() | Decimal():
            return "" if math.isnan(value) else plain_decimal(Decimal(str(value)))
        case SuspectCell():
            raise CellError(value.cause)
        case bytes():
            with suppress(UnicodeDecodeError):
                return text_of(value.decode())
            raise CellError("it holds bytes that are not UTF-8. Store it as text.")
    kind = "an object" if isinstance(value, dict) else f"a {type(value).__name__}"
    raise CellError(f"it holds {kind} where one text or number belongs. Store it as text.")


def plain_decimal(number: Decimal) -> str:
    """Return the number's digits, with no exponent and no trailing zeros after the point."""
    text = format(number, "f")
    return text.rstrip("0").rstrip(".") if "." in text else text


def json_of(value: Any) -> Any:
    """Return a cell as a plain JSON value, which is how a user's reward function gets it."""
    match value:
        case JsonNumber():
            return json_of(float(value))
        case str() | int() | None:
            return value
        case dict():
            return {str(key): json_of(item) for key, item in value.items()}
        case list() | tuple():
            return [json_of(item) for item in value]
        case float() | Decimal():
            return float(value) if math.isfinite(value) else None
        case SuspectCell():
            return value.value
        case bytes():
            with suppress(UnicodeDecodeError):
                return value.decode()
            return None
        case date() | time():
            return value.isoformat()
    return str(value)


def is_blank(value: Any) -> bool:
    return not value.strip() if isinstance(value, str) else value in (None, [], {}) or value != value


def holds_nothing(value: Any) -> bool:
    """Return whether a cell is blank, or spells a list or an object of blanks, as Parquet and CSV store absent ones."""
    value = parse_nested(value)
    if isinstance(value, dict | list):
        return all(map(holds_nothing, value.values() if isinstance(value, dict) else value))
    return is_blank(value) or value in ("null", "None")


def lost_command_in(value: Any) -> str:
    """Return a LaTeX command whose backslash was read as an escape, from anywhere within a cell. Else ""."""
    if isinstance(value, dict | list):
        return next(filter(None, map(lost_command_in, value.values() if isinstance(value, dict) else value)), "")
    return lost_command(value) if isinstance(value, str) else ""


def parse_nested(value: Any) -> Any:
    """Return the list or object that a text cell spells in JSON or Python. Any other value is returned unchanged."""
    if not isinstance(value, str) or not (text := value.strip()).startswith(("[", "{")) or LONE_SURROGATE.search(text):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(text, parse_float=JsonNumber, strict=False)
    # Python would join the items of NumPy's ['a' 'b'] into one.
    if re.search(r"''\s+''", _PYTHON_STRING.sub("''", text)):
        return value
    try:
        with warnings.catch_warnings(action="error"):  # an invalid escape suggests LaTeX, whose \frac would be lost
            return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return value


def listed(names: Collection[str]) -> str:
    """Return the first few names, shortened and joined for a message."""
    shown = ", ".join(name if len(name) <= 40 else f"{name[:40]}…" for name in list(names)[:12])
    return f"{shown}, …" if len(names) > 12 else shown


def quoted(text: str) -> str:
    return repr(text if len(text) <= 40 else f"{text[:40]}…")
