"""The many ways in which models write one number."""

import re

# A hyphen straight after a word, a number or a bracket is a subtraction or a range, not a sign.
NUMBER = re.compile(r"(?:(?<![\w)])-)?(?:\d+(?:\.\d+)?|(?<![\w.])\.\d+)(?:/\d+)?")

# Percent signs go too because, under the antlr version that Hydra pins, math-verify fails on \%.
_DECORATION = re.compile(r"\\?[%$]|[£€¥₹]|\\[()!]|(?<![\d)])\*\*|\*\*(?![\d(])")
_GROUPED_DIGITS = re.compile(r"(?<![\d.])[1-9]\d{0,2}(?:(?:,|\{,\}|\\,)\d{3})+(?!\d)")
_WRAPPER = re.compile(r"\\(?:text|textbf|mathrm|mathbf|mbox)\s*\{([^{}]*)\}")
_SPACE = re.compile(r"\\[ ,;]|~|\\approx|≈")
_QUANTITY = re.compile(rf"([^\d\\^/=<>]*? )??({NUMBER.pattern})( *°[CF]?| +[^\d\\^=<>]{{2,}})?\.?")
_CHANGES_THE_VALUE = re.compile(
    r"\b(?:hundred|thousand|million|billion|dozen|pi|squared|cubed|not|or|than|minus|negative|half)\b|(?<!\w)-|[+*√π!]",
    re.IGNORECASE,
)


def tidy(text: str) -> str:
    """Without currency and percent signs, maths delimiters, bold marks and thousands separators."""
    text = _DECORATION.sub("", text).replace("−", "-")
    return _GROUPED_DIGITS.sub(lambda match: re.sub(r"\D", "", match[0]), text)


def bare_number(answer: str) -> str | None:
    """The 18 of `18 eggs.` or `\\text{She makes 18}`. None unless a tidy `answer` is one number among mere words."""
    match = _QUANTITY.fullmatch(_plain(answer))
    return match[2] if match and not _CHANGES_THE_VALUE.search(f"{match[1] or ''} {match[3] or ''}") else None


def is_not_one_number(answer: str) -> bool:
    """`3 20` and `18 \\text{ or 17}`: math-verify would add up the first, and drop the second's text as a unit."""
    side_by_side = re.search(r"\d +\d+(?![\d/])", _plain(answer))
    words = " ".join(_WRAPPER.findall(answer))
    return bool(side_by_side or re.search(r"[A-Za-z].*\d", words) or _CHANGES_THE_VALUE.search(words))


def _plain(answer: str) -> str:
    return _SPACE.sub(" ", _WRAPPER.sub(r" \1", answer)).strip()
