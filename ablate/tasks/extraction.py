"""Find a completion's final answer: the last box, else a stated answer, else the last number."""

import re
from dataclasses import dataclass

_BOX_OR_BRACE = re.compile(r"(\\(?:boxed|fbox)\s*\{)|\\[{}\\]|[{}]")
_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL)
_ANNOUNCEMENT = re.compile(
    r"(?:^####(?= *[-$\d][^\s]* *$)|\banswer\**(?: is\b:?|:))[\s*]*", re.IGNORECASE | re.MULTILINE
)
_DIGITS = r"(?:\d{1,3}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|(?<![\w.])\.\d+"
# A hyphen straight after a word, a number or a bracket is a subtraction or a range, not a sign.
_NUMBER = re.compile(rf"(?:(?<![\w)])-\$?)?(?:{_DIGITS})(?:/\d+)?")
_NUMBER_THEN_WORDS = re.compile(rf"\$?({_NUMBER.pattern})\$? (?!or\b|and\b|to\b)[A-Za-z]{{2,}}")


@dataclass(frozen=True)
class Extracted:
    answer: str
    rule: str  # box, stated or last_number


def extract(text: str, truncated: bool) -> Extracted | None:
    if answer := last_box(text):
        return Extracted(answer, "box")
    if answer := _stated(text, truncated):
        return Extracted(answer, "stated")
    # A completion that was cut off never reached its conclusion: its last number would reward rambling.
    if not truncated and (numbers := _NUMBER.findall(text)):
        return Extracted(numbers[-1], "last_number")
    return None


def last_box(text: str) -> str | None:
    """The content of the last box that is closed and not empty."""
    opened: list[int | None] = []  # for each open brace, where its content starts if it is a box's
    last = None
    for match in _BOX_OR_BRACE.finditer(text):
        if match[1] or match[0] == "{":
            opened.append(match.end() if match[1] else None)
        elif match[0] == "}" and opened and (start := opened.pop()) is not None:
            last = text[start : match.start()].strip() or last
    return last


def _stated(text: str, truncated: bool) -> str | None:
    if tagged := _TAGGED.findall(text):
        return _without_prose(tagged[-1]) or tagged[-1].strip()
    if truncated:
        text = text.rpartition("\n")[0]  # "The answer is 1" may have been cut from "The answer is 18"
    for match in reversed(list(_ANNOUNCEMENT.finditer(text))):
        if answer := _without_prose(text[match.end() :].partition("\n")[0]):
            return answer
    return None


def _without_prose(statement: str) -> str | None:
    """The maths of a statement such as `**$18** for the 9 eggs.`, or None if it states no answer."""
    statement = re.split(r"\.(?:\s|$)", statement.replace("**", "").strip(), maxsplit=1)[0]
    numbers = _NUMBER.findall(statement)
    if not numbers:
        return None
    if leading := _NUMBER_THEN_WORDS.match(statement):
        return leading[1]
    if len(numbers) == 1 and not re.search(r"[\\^]|\d[A-Za-z]", statement):
        return str(numbers[0])
    is_sentence = re.match(r"[A-Za-z]{2,} ", statement) and " or " not in statement
    return None if is_sentence else statement
