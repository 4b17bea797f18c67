"""The bytes of a text file as text. An encoding is assumed only where the bytes leave no doubt."""

import codecs
import re

from ablate.system.errors import AblateError

# UTF-32's little-endian mark begins with UTF-16's, so it comes first.
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}
_LEGACY = ["gbk", "cp932", "cp949", "big5", *(f"cp{page}" for page in range(1250, 1258)), "cp874", "mac_roman"]

# Nearly any bytes decode as Windows-1252, and on short or mostly English files the detection libraries cannot tell it
# from its neighbours. So it is taken only if the result has none of these, which Western text lacks and mojibake has.
_ACCENTED = "À-ÖØ-öø-ÿŒœŠšžŽ"
_LETTER = f"A-Za-z{_ACCENTED}"
_NOT_WESTERN = re.compile(
    "|".join(
        [
            "[\ufffd\u201aƒ\u02c6\u02dc¤¦¨¯\u00b8ÐÞðþÝýÿŸŽ]",  # undefined, or hardly used
            f"[{_ACCENTED}]{{3}}",  # Cyrillic, Greek, Hebrew and Arabic words
            f"(?<![{_LETTER}])(?![àáåèéíóøÀÁÅÈÉÍÓØ](?![{_LETTER}]))[{_ACCENTED}]+(?![{_LETTER}])",  # short ones
            f"[{_ACCENTED}][¢-©¬±¶¹¼-¿]|[¢-©¬±¶¹¼-¾][{_ACCENTED}]|£[¬º»¿©]",  # the two bytes of a Chinese character
            f"¡(?![{_LETTER}0-9][^\n]*!)",  # GBK's and Big5's punctuation and operators
            f"[{_LETTER}](?:¹|[¿£¥][a-z])|[a-z]{{2}}[³¾][a-z]|[³¾][a-z]{{3}}|[ìù][a-z]|œ[clmnpw]",  # Central European
            f"[a-z][À-ÖØ-ÞŒŠ]|[a-z][†‡‰][{_LETTER}]",  # Mac Roman, DOS
            "Ã(?![A-Z])|Â(?![A-Za-z])|â€",  # UTF-8
        ]
    )
)


def decode(raw: bytes, encoding: str | None, name: str, key: str) -> str:
    """A byte-order mark outranks `encoding`. Errors call the file `name`, and the setting for its encoding `key`."""
    marked = next((codec for mark, codec in _MARKS.items() if raw.startswith(mark)), None)
    known = marked or encoding or _unmarked_utf16(raw)
    try:
        text = raw.decode(known or "utf-8")
    except LookupError:
        raise AblateError(f"{key}={encoding} is not an encoding. Use a name such as cp1252, gbk or cp932.") from None
    except UnicodeDecodeError as error:
        if not known and not _is_mostly_utf8(raw):
            text = _windows_1252(raw, name, key)
        else:
            line = _last_line(error.object[: error.start].decode(known or "utf-8", "replace"))
            fix = f"Correct {key}" if encoding and not marked else "The file is damaged: retype that line"
            raise AblateError(f"{name}, line {line}: the text is not valid {known or 'utf-8'}. {fix}.") from None
    if "\0" in text:
        raise AblateError(
            f"{name}, line {_last_line(text[: text.index(chr(0))])}: there is a zero byte, so the file is damaged or "
            f"is not text. Save it again as UTF-8, or set {key}."
        )
    # Files that were joined end to end have a mark at the start of each part.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def _last_line(text: str) -> int:
    return unix_lines(text).count("\n") + 1


def _unmarked_utf16(raw: bytes) -> str | None:
    """Digits, delimiters and line ends each have a zero byte, always on the same side."""
    head = raw[:65536]
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) < max(2, len(head) // 100, 2 * min(even, odd)):
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _is_mostly_utf8(raw: bytes) -> bool:
    valid = raw.decode("utf-8", "ignore")
    # Pairs from other encodings that happen to be valid, such as Windows-1252's ×½, land between Greek and U+0800.
    characters = len(re.findall("[\xa0-\u017f\u0391-\u045f\u0621-\u064a\u0900-\U0001faff]", valid))
    return characters >= raw.decode("utf-8", "replace").count("\ufffd")


def _windows_1252(raw: bytes, name: str, key: str) -> str:
    lines = [line for line in raw.splitlines() if not line.isascii()]
    doubtful = next((line for line in lines if not _is_western(line)), None)
    if doubtful is None:
        return raw.decode("cp1252")
    likely = _likely_encoding(b"\n".join([doubtful, *lines[:200]]))
    shown = doubtful.decode(likely, "replace")
    start = max(0, next((index for index, character in enumerate(shown) if not character.isascii()), 0) - 20)
    raise AblateError(
        f"{name}, line {raw.splitlines().index(doubtful) + 1}: the text is not UTF-8, and its encoding is not certain. "
        f"If {shown[start : start + 50]!r} is right, set {key}={likely}. If not, name another, or save it as UTF-8."
    )


def _is_western(line: bytes) -> bool:
    # Only what stands near a byte outside ASCII matters, and the search is slow.
    near = re.sub(rb"(?<=[ -~]{3})[ \x22-~]{8,}(?=[ -~]{3})", b" ", b"   " + line + b"   ")
    return not _NOT_WESTERN.search(near.decode("cp1252", "replace"))


def _likely_encoding(sample: bytes) -> str:
    from charset_normalizer import from_bytes

    # The ASCII around the other characters would drown them out.
    words = b" ".join(word for word in re.split(rb"[\x00-\x2f:;]+", sample) if not word.isascii())
    best = from_bytes(words, cp_isolation=_LEGACY, threshold=1.0).best()
    return best.encoding if best else "cp1252"
