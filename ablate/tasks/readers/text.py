"""Turn the bytes of a text file into text."""

import codecs

import chardet

from ablate.system.errors import AblateError
from ablate.system.progress import warn

_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
# With more candidates, such as cp1250, cp949 or mac-roman, English with signs such as £ and °C is misread.
_LEGACY = ("cp1252", "cp1251", "cp1253", "cp1254", "gb18030", "big5hkscs", "cp932", "euc_kr")


def decode(raw: bytes, encoding: str | None, name: str, key: str) -> str:
    """Return the text of the file `name`. A byte-order mark overrides `encoding`, which the user sets as `key`."""
    if not encoding or raw.startswith(_BYTE_ORDER_MARKS):
        detected = chardet.detect(
            raw,
            max_bytes=len(raw) + 1,
            include_encodings=_UNICODE + _LEGACY,
            no_match_encoding="utf-8",
            compat_names=False,
        )
        encoding = detected["encoding"] or "utf-8"  # chardet names none for a file with many control characters
        if encoding in _LEGACY and _is_mostly_utf_8(raw):
            encoding = "utf-8"  # so that the damage is refused
        elif encoding in _LEGACY:
            warn(f"{name} does not look like UTF-8, and was read as {encoding}. If that is wrong, set {key}.")
    try:
        text = unix_lines(raw.decode(encoding))
    except LookupError:
        raise AblateError(f"{key}={encoding} is not an encoding. Use a name such as cp1252, gbk or cp932.") from None
    except UnicodeDecodeError as error:
        line = len(raw[: error.start + 1].splitlines())
        raise AblateError(
            f"{name}, line {line}: the text is not valid {encoding}. Save the file again as UTF-8, or set {key} to its "
            "encoding."
        ) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise AblateError(f"{name}, line {line}: there is a zero byte. Save the file again as UTF-8, or set {key}.")
    # Files that were concatenated have a byte-order mark at the start of each part.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


def _is_mostly_utf_8(raw: bytes) -> bool:
    text = raw.decode(errors="replace")
    return len(text) - len(text.encode("ascii", errors="ignore")) > 2 * text.count("\ufffd")


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text
