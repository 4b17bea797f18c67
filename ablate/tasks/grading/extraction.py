"""Find a completion's final answer: the last box, else a stated answer, else the last number."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from ablate.tasks.boxes import boxes
from ablate.tasks.grading.notation import CJK, NUMBER, half_width, without_thousands_commas

WINDOW = 1000  # characters read after an announcement, or around the last digit

ANNOUNCEMENT = re.compile(
    r"^####(?= *\S+ *$)|\banswers?(?: (?:is|are|would be|should be|must be)\b ?:?| ?:)"
    r"|^(?:#+ *)?final answer *$|【答案】 ?:?|答案(?:应该?)?(?:[是为] ?:?| ?:)",
    re.IGNORECASE | re.MULTILINE,
)
_MARKUP = r"(?:[\s$]|\\[()\[\]]|\\text\{|\\quad|\})*"
_BETWEEN_ALTERNATIVES = re.compile(rf"{_MARKUP}(?:,?{_MARKUP}(or|或者?)|,?{_MARKUP}and|[,;和]){_MARKUP}(?:\w ?= ?)?")
_END_OF_STATEMENT = re.compile(
    rf"\n|。|<eoa>|(?<![ap]\.m)\.(?:\s|$)|, ?(?:because|since|as|which|so)\b"
    rf"|, ?(?![或和])[{CJK}]| \((?=(?:[^()]* )?[a-z]{{2,}}[ )])"
)
_OR = r"(?:\bor\b|或者?)"
# "18 for the 9 eggs" states 18. "9 times 2" and "17 or 18" do not state their first number.
_NUMBER_THEN_WORDS = re.compile(
    rf"\\?\$?({NUMBER}(?:\\?%| (?:thousand|million|billion)\b)?)\$? "
    r"(?!(?:or|and|to|times|plus|minus|divided|multiplied|thousand|million|billion|pi|[ap]m|[AP]M)\b)"
    r"(?:a |[A-Za-z]{2,})"
)
_PROSE = re.compile(
    rf"(?:^| )(?!(?:and|pi|sqrt|sin|cos|tan|ln|log|[ap]m|[AP]M)\b)[A-Za-z][a-z]+|^[{CJK}]|[{CJK}]{{2}}.*\d"
)
_MATHS = re.compile(r"\$\$?([^$]+)\$|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL)
_FORMULA = re.compile(r"\\(?:[dt]?frac|sqrt|pi|infty)|[√π^]")
_UNIT_WITH_POWER = re.compile(r"(?<![A-Za-z\\])(?:[cmk]?m|ft|in|units?)\}?\$?\^\{?[23]\}?")
_LAST_NUMBER = re.compile(
    rf"(?:(?:\bnot |不是|{NUMBER}\$?,? ?{_OR} ?(?:maybe |perhaps |possibly )?)\\?\$?)?(?:\d+ (?=\d+/\d))?{NUMBER}"
    r"(?::\d\d)?(?: ?\\?%| (?:thousand|million|billion)\b|[万亿])?"
)


@dataclass(frozen=True)
class Extracted:
    answer: str
    rule: str


def extract(text: str, truncated: bool, words: bool = False) -> Extracted | None:
    """With `words`, a statement without a number counts too, as in "The answer is Friday"."""
    text = half_width(text)
    if answer := boxed(text):
        return Extracted(answer, "box")
    if content := tagged(text):
        return Extracted(_stated(content, words) or content, "stated")
    for statement in statements(text, truncated):
        if answer := _stated(statement, words):
            return Extracted(answer, "stated")
    # A completion that was cut off never reached its conclusion: its last number would reward rambling.
    if not truncated and (answer := _last_number(text)):
        return Extracted(answer, "last_number")
    return None


def extract_expression(text: str, truncated: bool) -> Extracted | None:
    """A box or a statement as it stands, where the working is the answer."""
    text = half_width(text)
    if answer := boxed(text):
        return Extracted(answer, "box")
    answer = tagged(text) or _END_OF_STATEMENT.split(next(statements(text, truncated), "").strip())[0]
    return Extracted(answer, "stated") if answer else None


def tagged(text: str) -> str | None:
    """The content of the last pair of answer tags."""
    _, opened, content = text.rpartition("</answer>")[0].rpartition("<answer>")
    return content.strip() if opened else None


def boxed(text: str) -> str | None:
    """The last box. Boxes with nothing but "or", "and" or a comma between them are one answer."""
    text = tagged(text) or text  # where there are answer tags, a box outside them belongs to the reasoning
    if not (found := boxes(text)):
        return None
    contents = [text[start:end].strip() for _, start, end in found]
    answer = contents.pop()
    for (later, _, _), (_, _, end) in pairwise(reversed(found)):
        between = later - end < 40 and _BETWEEN_ALTERNATIVES.fullmatch(text, end + 1, later)
        if not between or len(answer) > WINDOW or contents[-1] == answer:
            break
        answer = f"{contents.pop()}{' or ' if between[1] else ', '}{answer}"
    return answer


def statements(text: str, truncated: bool, announcement: re.Pattern[str] = ANNOUNCEMENT) -> Iterator[str]:
    """What follows each announcement of an answer, from the last to the first."""
    if truncated:  # "The answer is 1" may have been cut from "The answer is 18"
        text = text.rpartition("\n")[0]
    for match in reversed(list(announcement.finditer(text))):
        yield text[match.end() : match.end() + WINDOW]


def _stated(text: str, words: bool) -> str | None:
    """The answer with which `text` opens. None if it opens with prose or working, as after a heading "Answer:"."""
    if display := re.match(r"\s*(?:\\\[(.+?)\\\]|\$\$(.+?)\$\$)", text, re.DOTALL):
        return (display[1] or display[2]).strip()
    if re.match(r" *\n\s*\d+[.)] +\S", text):  # a numbered list of steps
        return None
    statement = _END_OF_STATEMENT.split(text.lstrip(), maxsplit=1)[0].strip()
    if not re.search(r"[\d\\$π=]", statement):
        return statement if words and statement and not statement.endswith(":") else None
    if re.search(_OR, statement):  # several solutions, or a hedge
        return statement
    result = statement.rpartition("=")[2].strip()
    if leading := _NUMBER_THEN_WORDS.match(without_thousands_commas(result)):
        return leading[1]
    if _is_prose(result):
        return None
    return result if _is_prose(statement) else statement


def _is_prose(text: str) -> bool:
    return bool(_PROSE.search(re.sub(r"\\(?:text|mathrm|mbox) ?\{[^{}]*\}", "", text)))


def _last_number(text: str) -> str | None:
    """With what changes its value: the formula that it is part of, a percent sign, a denial or an alternative."""
    text = _UNIT_WITH_POWER.sub("", text)
    if not (digit := re.search(r"\d", text[::-1])):
        return None
    end = len(text) - digit.start()
    start = max(end - WINDOW, 0)
    text, end = text[start : end + WINDOW], end - start
    around = [match for match in _MATHS.finditer(text) if match.start() < end < match.end()]
    if around and not _is_prose(formula := re.split(r"=|\\approx", around[0][around[0].lastindex or 0])[-1]):
        word = formula
    else:
        breaks = rf"[\s={CJK}。]"
        word = re.split(breaks, text[:end])[-1] + re.split(breaks, text[end:])[0]
    if _FORMULA.search(word):
        return word.strip(" \n.,")
    text = without_thousands_commas(re.sub(r"(?<=\d)(?:\{,\}|,\\!|\\,)(?=\d{3})", "", text))
    return str(_LAST_NUMBER.findall(re.sub(r"-\\?\$(?=\d)", "-", text))[-1])
