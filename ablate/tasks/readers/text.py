"""Turn the bytes of a text file into text."""

import codecs

from charset_normalizer import from_bytes

from ablate.system.errors import AblateError
from ablate.system.progress import warn

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
# With cp1250, cp1251 or gb18030 among these, some files in Windows-1252 pass for Czech, Russian or Chinese.
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "gb2312"]


def decode(raw: bytes, encoding: str | None, name: str, key: str) -> str:
    """Return the text of the file `name`. A byte-order mark overrides `encoding`, which the user sets as `key`."""
    if not encoding or raw.startswith(_BYTE_ORDER_MARKS):
        # The default threshold rejects text that is dense in maths as noise, and the ranking puts it below mojibake.
        matches = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=1.0, preemptive_behaviour=False)
        best = min(matches, key=lambda match: match.encoding != "utf_8", default=None)
        if best is None:
            raise AblateError(f"{name} is in an unknown encoding. Save it as UTF-8, or set {key}, such as to gbk.")
        if (encoding := best.encoding) not in ("ascii", "utf_8") and not best.bom:
            warn(f"{name} does not look like UTF-8, and was read as {encoding}. If that is wrong, set {key}.")
    try:
        text = unix_lines(raw.decode(encoding))
    except LookupError:
        raise AblateError(f"{key}={encoding} is not an encoding. Use a name such as cp1252, gbk or cp932.") from None
    except UnicodeDecodeError as error:
        line = len(raw[: error.start + 1].splitlines())
        raise AblateError(f"{name}, line {line}: the text is not valid {encoding}. Correct {key}.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise AblateError(f"{name}, line {line}: there is a zero byte. Save the file again as UTF-8, or set {key}.")
    # Files that were concatenated have a byte-order mark at the start of each part.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
