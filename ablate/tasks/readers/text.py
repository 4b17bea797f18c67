"""Turn the bytes of a text file into text."""

import codecs
import math

from charset_normalizer import from_bytes

from ablate.system.errors import AblateError
from ablate.system.progress import warn

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
# With more encodings to choose from, French passes for Czech.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "gb18030", "cp1251"]
# These are subtracted from each match's `chaos`. The library's own `best()` takes UTF-8 with a few − or € signs for
# cp1252, and cp1252 with a few curly apostrophes for Chinese.
_PREFERENCE = {"utf_8": 3.0, "cp1252": 0.2}


def decode(raw: bytes, encoding: str | None, name: str, key: str) -> str:
    """Return the text of the file `name`. A byte-order mark overrides `encoding`, which the user sets as `key`."""
    if is_detected := not encoding or raw.startswith(_BYTE_ORDER_MARKS):
        matches = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
        chaos = {each: match.chaos for match in matches for each in match.could_be_from_charset}
        encoding = min(chaos, key=lambda each: chaos[each] - _PREFERENCE.get(each, 0), default=None)
    try:
        text = unix_lines(raw.decode(encoding := encoding or "utf_8"))
    except LookupError:
        raise AblateError(f"{key}={encoding} is not an encoding. Use a name such as cp1252, gbk or cp932.") from None
    except UnicodeDecodeError as error:
        line = len(raw[: error.start + 1].splitlines())
        raise AblateError(f"{name}, line {line}: the text is not valid {encoding}. Correct {key}.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise AblateError(f"{name}, line {line}: there is a zero byte. Save the file again as UTF-8, or set {key}.")
    if is_detected and not encoding.startswith("utf"):
        warn(f"{name} is not valid Unicode, and was read as {encoding}. If that is wrong, set {key}.")
    # Files that were concatenated have a byte-order mark at the start of each part.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
