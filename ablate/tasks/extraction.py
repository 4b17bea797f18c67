"""Find a completion's final answer: the last box, else a stated answer, else the last number."""

import re
from dataclasses import dataclass

from ablate.tasks.notation import NUMBER, tidy

MAX_STATEMENT_LENGTH = 1000

_BOX_OR_BRACE = re.compile(r"(\\(?:boxed|fbox)\s*\{)|\\[{}\\]|[{}]")
_TAGGED = re.compile(r"<answer>((?:(?!<answer>).)*?)</answer>", re.DOTALL)
_ANNOUNCEMENT = re.compile(r"^####(?= *\S+ *$)|\banswer(?: is\b:?|:)", re.IGNORECASE | re.MULTILINE)
# "18 for the 9 eggs" states 18. "9 times 2" and "17 or 18" do not state their first number.
_NUMBER_THEN_WORDS = re.compile(
    rf"({NUMBER.pattern}) (?!(?:or|and|to|times|plus|minus|divided|multiplied)\b)(?:a |[A-Za-z]{{2,}})"
)


@dataclass(frozen=True)
class Extracted:
    answer: str
    rule: str  # box, stated or last_number


def extract(text: str, truncated: bool) -> Extracted | None:
    tagged = _TAGGED.findall(text)
    # Where there are answer tags, a box outside them belongs to the reasoning.
    if answer := last_box(tagged[-1] if tagged else text):
        return Extracted(answer, "box")
    if tagged:
        content = tidy(tagged[-1]).strip()
        return Extracted(_stated(content) or content, "stated")
    text = tidy(text)
    # "The answer is 1" may have been cut from "The answer is 18".
    finished = text.rpartition("\n")[0] if truncated else text
    for match in reversed(list(_ANNOUNCEMENT.finditer(finished))):
        if answer := _stated(finished[match.end() : match.end() + MAX_STATEMENT_LENGTH]):
            return Extracted(answer, "stated")
    # A completion that was cut off never reached its conclusion: its last number would reward rambling.
    if not truncated and (numbers := NUMBER.findall(text)):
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


def _stated(text: str) -> str | None:
    """The answer with which `text` opens. None if it opens with prose or working, as after a heading "Answer:"."""
    statement = re.split(r"\n|\.(?:\s|$)", text, maxsplit=1)[0].strip()
    working, _, result = statement.rpartition("=")
    if " or " not in working:  # "x = 17 or x = 18" is a hedge, not a calculation
        statement = result.strip()
    if not re.search(r"\d", statement):
        return None
    if leading := _NUMBER_THEN_WORDS.match(statement):
        return leading[1]
    is_hedge = " or " in statement
    has_words = re.search(r"(?:^| )[A-Za-z]{2,}", statement)
    return statement if is_hedge or not has_words else None
