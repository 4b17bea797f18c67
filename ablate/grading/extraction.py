"""Find a completion's final answer: the last box, else a stated answer, else the last number."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from ablate.grading.notation import CJK, NUMBER, half_width, without_thousands_commas
from ablate.grading.units import changes_meaning
from ablate.tasks.boxes import boxes

WINDOW = 1000  # characters read after an announcement, or around the last digit
MAX_ANNOUNCEMENTS = 20  # only the last ones are read, since a model in a loop writes hundreds

ANNOUNCEMENT = re.compile(
    r"^####(?= *\S+ *$)(?! *\d+[.)] *\n\s*\S)"
    r"|(?<!other )(?<!wrong )(?<!incorrect )(?<!if the )\banswers?(?: to (?:the|this) (?:question|problem))?"
    r"(?: (?:is|are|would be|should be|must be)\b(?:,? (?:therefore|thus|indeed|then|(?:most )?likely)\b,?)? ?:?| ?:)"
    r"|^(?:#+ *)?final answer *$|【答案】 ?:?|答案(?:应该?|就)?(?:[是为] ?:?| ?:)",
    re.IGNORECASE | re.MULTILINE,
)
_OR = r"(?:\bor\b|或者?是?|还是)"
_OR_ELSE = rf",? ?\(?{_OR}(?: (?:maybe|perhaps|possibly))? ?"
_OR_ROUNDED = re.compile(r",? \(?or (?:approximately|about|roughly)\b")
_MARKUP = re.compile(r"(?:[\s$]|\\[()\[\], ]|\\text\{|\\quad|\})+")
# "17 days or 18 days" is a hedge, and "2 days or 48 hours" is not.
_UNIT = rf"(?P<unit>[a-z]+|[{CJK}]{{1,2}}?)??"
_BETWEEN_BOXES = re.compile(rf"(?:(?P<hedge>{_UNIT} ?{_OR_ELSE}|/)|,? ?and|[,;和]) ?(?:[A-Za-z](?:_\{{?\d ?)? ?= ?)?")
_END_OF_STATEMENT = re.compile(
    rf"\n|。|<eoa>|【|(?<![ap]\.m)\.(?:\s|$|(?=[{CJK}]))(?!Or\b)|(?<=\d)!(?: [A-Z]|\s*$)"
    rf"|, ?(?:because|since|as|which|so)\b|, ?(?![或和])[{CJK}]| \((?!or )(?=(?:[^()]* )?[a-z]{{2,}}[ )])"
)
# Reasoning looks like a calculation or a sentence, followed by another calculation.
_REASONING = re.compile(r"\s*(?:[^\n=]*\d ?[-+*/x×÷] ?\$?\d[^\n=]*=|(?:[^\s.]+ ){4})[^\n]*?(?:\n|\. |。)[^=]*=")
# "18 for the 9 eggs" states 18. "9 times 2" and "17 or 18" do not state their first number.
_VALUE_THEN_WORDS = re.compile(
    rf"(?:\\?\$?(?P<number>{NUMBER})(?P<percent>\\?%)?\$?|\$(?P<dollars>[^$]+)\$|\\\((?P<brackets>(?:(?!\\\)).)+)\\\)) "
    r"(?!(?:or|and|to|times|plus|minus|divided|multiplied|over|root|sqrt|pi|[ap]m|[AP]M)\b)"
    r"(?P<word>a(?= )|[A-Za-z]{2,}(?:/[a-z]+| per [a-z]+)?(?:[²³]|\^\d|\^\{\d\})?)"
)
_IN_TWO_PARTS = re.compile(
    r"\d (?:(?:hour|minute|dollar|year|pound|feet|foot)s?,? (?:and )?\d+ (?:min|sec|cent|month|ounce|inch)|and a half)"
)
_PROSE = re.compile(
    rf"(?:^|\s)(?!(?:and|pi|sqrt|sin|cos|tan|ln|log|[ap]m|[AP]M)\b)[A-Za-z][a-z]+|^[{CJK}]|[{CJK}]{{2}}.*\d"
)
_MATHS = re.compile(r"\$\$?([^$]+)\$|\\\((.+?)\\\)|\\\[(.+?)\\\]", re.DOTALL)
_FORMULA = re.compile(r"\\(?:[dt]?frac|sqrt|pi|infty)|[√π^]")
_OPERANDS = re.compile(r"(?:[\d(√π][\w.√π()^]{0,20} [-+×x*/·] ){1,9}$")
# The 2 of cm^2 or CO2 is not a number. It is rewritten as a superscript, which \d does not match.
_POWER_OF_A_UNIT = re.compile(
    r"(?<![A-Za-z\\])((?:[cdmk]?m|m/s|ft|in|units?|feet|inches|meters)\}?\$?\^|[cdk]m|CO)([23](?!\d)|\{[23]\})"
)
_LAST_NUMBER = re.compile(
    rf"\({NUMBER}(?:, ?{NUMBER})+\)|(?:(?:\bnot |n't |不是|\bnegative |\bbetween \S+ and |±|根号|\d+分之"
    rf"|\b[a-z] ?[<>≤≥≠]=? ?)\\?\$?)?(?:\d+ (?=\d+/\d)|\d+ / )?{NUMBER}"
    r"(?::\d+)?(?: ?\\?%| (?:thousand|million|billion)\b|[万亿])?"
)
_ALTERNATIVE = re.compile(
    rf"(?P<name>\b[a-z] ?= ?)?(?<![\w{{^/.])(?P<value>-?\d[\d./]*(?: [-+*/×] \d[\d.]*| \d+/\d+)*%?)"
    rf" ?{_UNIT} ?{_OR_ELSE}(?:\\ ?|(?P=name))?$",
    re.ASCII,
)


@dataclass(frozen=True)
class Extracted:
    """A completion's final answer, and the name of the rule that found it."""

    answer: str
    rule: str


def extract(text: str, truncated: bool, words: bool = False) -> Extracted | None:
    """Return the final answer. With `words`, a statement without a number counts too: "The answer is Friday"."""
    text = half_width(text)
    if answer := boxed(text):
        return Extracted(answer, "box")
    if content := tagged(text):
        return Extracted(_stated(content, words) or content, "stated")
    for announcement, statement in statements(text, truncated):
        is_heading = announcement.lower() in ("answer:", "答案:") and _REASONING.match(statement)
        if not is_heading and (answer := _stated(statement, words)):
            return Extracted(answer, "stated")
    # A completion that was cut off never reached its conclusion: its last number would reward rambling.
    if not truncated and (answer := _last_number(text)):
        return Extracted(answer, "last_number")
    return None


def extract_expression(text: str, truncated: bool) -> Extracted | None:
    """Return a boxed or stated expression whole, for tasks such as Countdown whose answer is the calculation."""
    text = half_width(text)
    if answer := boxed(text):
        return Extracted(answer, "box")
    _, statement = next(statements(text, truncated), ("", ""))
    answer = tagged(text) or _displayed(statement) or _first_sentence(statement)
    return Extracted(answer, "stated") if answer else None


def tagged(text: str) -> str | None:
    """Return the content of the last pair of answer tags."""
    _, opened, content = text.rpartition("</answer>")[0].rpartition("<answer>")
    return content.strip() if opened else None


def boxed(text: str) -> str | None:
    """Return the last box's content. Boxes side by side, or joined by "or", "and" or a comma, are one answer."""
    text = tagged(text) or text  # where there are answer tags, a box outside them belongs to the reasoning
    if not (found := boxes(text)):
        return None
    contents = [text[start:end].strip() for _, start, end in found]
    answer = contents.pop()
    for (later, _, later_end), (_, _, end) in pairwise(reversed(found)):
        joint = later - end < 40 and _joint(text[end + 1 : later], text[later_end : later_end + 40])
        if not joint or len(answer) > WINDOW or contents[-1] == answer:
            break
        answer = f"{contents.pop()}{joint}{answer}"
    return answer


def _joint(between: str, after: str) -> str | None:
    """Return the separator that joins two boxes into one answer, or None if the text between them does not."""
    if not between.strip(" "):
        return ", "
    match = _BETWEEN_BOXES.fullmatch(_MARKUP.sub(" ", between).strip())
    if not match or not _repeats_unit(match, after):
        return None
    return " or " if match["hedge"] else ", "


def _repeats_unit(match: re.Match[str], after: str) -> bool:
    """Return whether `after` opens with the unit of the first alternative, if that has one."""
    return _MARKUP.sub("", after).startswith(match["unit"] or "")


def statements(text: str, truncated: bool, announcement: re.Pattern[str] = ANNOUNCEMENT) -> Iterator[tuple[str, str]]:
    """Yield each phrase that announces an answer, with what follows it, from the last to the first."""
    if truncated:  # "The answer is 1" may have been cut from "The answer is 18"
        text = text.rpartition("\n")[0]
    for match in reversed(list(announcement.finditer(text))[-MAX_ANNOUNCEMENTS:]):
        yield match[0], text[match.end() : match.end() + WINDOW]


def _displayed(text: str) -> str | None:
    """Return the content of the displayed formula or the block of code that `text` opens with."""
    display = re.match(r"\s*(?:\\\[(.+?)\\\]|\$\$(.+?)\$\$|```[a-z]*\n(.+?)```)", text, re.DOTALL)
    return display[display.lastindex or 0].strip() if display else None


def _first_sentence(text: str) -> str:
    """Return the first sentence, without quotes or emphasis around its first words."""
    sentence = _END_OF_STATEMENT.split(text.lstrip(), maxsplit=1)[0].strip()
    return re.sub(r'^([*_`"]{1,2})(.+?)\.?\1(?!\S)', r"\2", sentence)


def _stated(text: str, words: bool) -> str | None:
    """Return the answer that `text` opens with, or None for prose or reasoning, as after a heading "Answer:"."""
    if display := _displayed(text):
        return display
    if re.match(r" *\n\s*\d+[.)] +\S", text):  # a numbered list of steps
        return None
    statement = _OR_ROUNDED.split(_first_sentence(text))[0]
    if not re.search(r"[\d\\$π=]", statement):
        return statement if words and statement and not statement.endswith(":") else None
    if re.search(_OR, statement, re.IGNORECASE):  # several solutions, or a hedge
        return re.sub(r" \((or .*)\)$", r" \1", statement)
    result = statement.rpartition("=")[2].strip()
    if _IN_TWO_PARTS.search(result):
        return result
    if leading := _VALUE_THEN_WORDS.match(_join_thousands(result)):
        value = leading["number"] or leading["dollars"] or leading["brackets"]
        if leading["percent"]:
            return f"{value}%"
        if not _is_prose(value):
            return rf"{value} \text{{ {leading['word']}}}" if changes_meaning(leading["word"]) else value
    if _is_prose(result):
        return None
    return result if _is_prose(statement) else statement


def _join_thousands(text: str) -> str:
    return without_thousands_commas(re.sub(r"(?<=\d)(?:\{,\}|,\\!|\\,| (?=000\b))(?=\d{3})", "", text))


def _is_prose(text: str) -> bool:
    return bool(_PROSE.search(re.sub(r"\\(?:text|mathrm|mbox) ?\{[^{}]*\}", "", text)))


def _last_number(text: str) -> str | None:
    """Return the last number with all that changes its value: its formula, a percent sign, a denial or a hedge."""
    text = _POWER_OF_A_UNIT.sub(lambda unit: unit[1].rstrip("^") + ("²" if "2" in unit[2] else "³"), text)
    if not (digit := re.search(r"\d", text[::-1])):
        return None
    end = len(text) - digit.start()
    start = max(end - WINDOW, 0)
    text, end = text[start : end + WINDOW], end - start
    if formula := _formula_around(text, end):
        start, end, answer = formula
    else:
        text = re.sub(r"-\\?\$(?=\d)", "-", _join_thousands(text))
        *_, number = _LAST_NUMBER.finditer(text)
        start, end, answer = number.start(), number.end(), number[0]
    other = _ALTERNATIVE.search(_MARKUP.sub(" ", _join_thousands(text[:start])[-80:]))
    if other and _repeats_unit(other, text[end:]):
        return f"{other['value']} or {answer}"
    return answer


def _formula_around(text: str, position: int) -> tuple[int, int, str] | None:
    """Return the start, the end and the right-hand side of the formula at `position`, or None for a bare number."""
    for match in _MATHS.finditer(text):
        if match.start() < position < match.end():
            formula = re.sub(r"(?:\\\\\s*)?\\end\{(?:align|equation)[a-z*]*\}", "", match[match.lastindex or 0])
            if re.match(rf"\s*([a-z]) ?=[^=]*{_OR}[^=]*\1 ?=", formula):
                return *match.span(), formula
            sides = re.split(r"=|\\approx|\\Rightarrow|\\implies", formula)
            sides = [side.strip().rstrip(".,") for side in sides if not re.fullmatch(r"\W*[A-Za-z]?\W*", side)]
            if sides and not _is_prose(sides[-1]):
                return text.rfind(sides[-1], 0, match.end()), match.end(), sides[-1]
    breaks = rf"[\s={CJK}。]"
    start = position - len(re.split(breaks, text[:position])[-1])
    end = position + len(re.split(breaks, text[position:])[0])
    if not _FORMULA.search(text, start, end):
        return None
    if operands := _OPERANDS.search(text, max(start - 80, 0), start):
        start = operands.start()
    return start, end, text[start:end].rstrip(".,")
