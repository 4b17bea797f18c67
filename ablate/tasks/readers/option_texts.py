"""Compare short answers as a reader of files can, without the grader."""

import re
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from string import ascii_uppercase

_FRACTION = re.compile(r"(?<!\d)\\[dt]?frac(?:\{(\d+)\}\{(\d+)\}|(\d)(\d))")
_MARKUP = re.compile(r"[\s${}]|\\(?:text|mathrm|left|right)\b|\\[ ,;!()]|(?<=\d),(?=\d{3}\b)")
_NUMBER = re.compile(r"-?\d{1,30}(?:[./]\d{1,30})?")
_UNIT = re.compile(r"(?<=\d)[^\d+\-*/^=<>()]+\Z")
_NAMES_LETTERS = re.compile(r"\(?[A-Ka-k]\)?\Z|[A-K]+\b(?! [a-z]{4})")


def comparable(text: str) -> str | Fraction:
    """Return a plain number's value, or else the text without case, spaces and LaTeX's markup."""
    plain = _MARKUP.sub("", _FRACTION.sub(_slashed, text)).replace("\u2212", "-").rstrip(".").casefold()
    with suppress(ZeroDivisionError):
        if _NUMBER.fullmatch(plain):
            return Fraction(plain)
    return plain


def accepted_text(letter: str, texts: Sequence[str]) -> tuple[str, ...]:
    """Return the right option as `C. 11`, whose text the grader accepts too, unless it could pass for another."""
    text = texts[ascii_uppercase.index(letter)]
    if _NAMES_LETTERS.match(text):
        return ()
    # The grader takes 2/4 for 1/2, and disregards units.
    values = [comparable(_UNIT.sub("", option)) for option in texts]
    return (f"{letter}. {text}",) if values.count(comparable(_UNIT.sub("", text))) == 1 else ()


def _slashed(fraction: re.Match[str]) -> str:
    return "/".join(filter(None, fraction.groups()))
