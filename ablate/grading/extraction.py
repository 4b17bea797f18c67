"""Find a completion's final answer: the last box, else a stated answer, else the value that it closes with."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from ablate.grading.closing import WINDOW, closing_answer
from ablate.grading.notation import CJK, FACTORIALS, NUMBER, half_width, is_prose, join_thousands
from ablate.grading.units import changes_meaning
from ablate.tasks.boxes import OR, boxed, tagged

MAX_ANNOUNCEMENTS = 20  # only the last ones are read, since a model in a loop writes hundreds
MAX_BARE_WORDS = 3  # a last line of so few words is an answer by itself, such as "Yes."

ANNOUNCEMENT = re.compile(
    r"^####(?= *\S+ *$)(?! *\d+[.)] *\n\s*\S)"
    r"|(?<!other )(?<!wrong )(?<!incorrect )(?<!if the )\banswers?(?: to (?:the|this) (?:question|problem))?"
    r"(?: (?:is|are|would be|should be|must be)\b(?:,? (?:therefore|thus|indeed|then|(?:most )?likely)\b,?)? ?:?| ?:)"
    r"|^(?:#+ *)?(?:final )?answer *$|【答案】 ?:?|答案(?:应该?|就)?(?:[是为] ?:?| ?:)",
    re.IGNORECASE | re.MULTILINE,
)
_OR_ROUNDED = re.compile(r",? \(?or (?:approximately|about|roughly)\b")
_END_OF_STATEMENT = re.compile(
    rf"\n|。|<eoa>|【|(?<![ap]\.m)\.(?:\s|$|(?=[{CJK}]))(?!Or\b)|(?<=\d)!(?= [A-Z]|\s*$)"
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


@dataclass(frozen=True)
class Extracted:
    """A completion's final answer, and the name of the rule that found it."""

    answer: str
    rule: str


def extract(text: str, truncated: bool, words: bool = False) -> Extracted | None:
    """Return the final answer. With `words`, a statement without a number counts too: "The answer is Friday"."""
    text = half_width(re.sub(r"(?<=\d)[，、](?=\d)(?!\d{3}(?!\d))", ", ", text))  # these are never decimal commas
    if answer := boxed(text):
        return Extracted(answer, "box")
    if content := tagged(text):
        return Extracted(_stated(content, words) or content, "stated")
    for announcement, statement in statements(text, truncated):
        is_heading = announcement.lower().strip("#: ") in ("answer", "答案") and _REASONING.match(statement)
        if not is_heading and (answer := _stated(statement, words)):
            return Extracted(answer, "stated")
    # A completion that was cut off never reached its conclusion: its last number would reward rambling.
    if truncated:
        return None
    line = text.strip().rpartition("\n")[2].strip()
    if words and 0 < len(line.split()) <= MAX_BARE_WORDS and not re.search(r"\d", line):
        return Extracted(line, "stated")
    answer = closing_answer(text)
    return Extracted(answer, "last_number") if answer else None


def extract_expression(text: str, truncated: bool) -> Extracted | None:
    """Return a boxed or stated expression whole, for tasks such as Countdown whose answer is the calculation."""
    text = half_width(text)
    if answer := boxed(text):
        return Extracted(answer, "box")
    _, statement = next(statements(text, truncated), ("", ""))
    answer = tagged(text) or _displayed(statement) or _first_sentence(statement)
    return Extracted(answer, "stated") if answer else None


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
    text = text.lstrip()
    sentence = _END_OF_STATEMENT.split(text, maxsplit=1)[0]
    if text.startswith("!", len(sentence)) and re.search(rf"{FACTORIALS}$", f"{sentence}!"):
        sentence += "!"
    sentence = sentence.strip()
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
    if re.search(OR, statement, re.IGNORECASE):  # several solutions, or a hedge
        return re.sub(r" \((or .*)\)$", r" \1", statement)
    result = statement.rpartition("=")[2].strip()
    if _IN_TWO_PARTS.search(result):
        return result
    if leading := _VALUE_THEN_WORDS.match(join_thousands(result)):
        value = leading["number"] or leading["dollars"] or leading["brackets"]
        if leading["percent"]:
            return f"{value}%"
        if not is_prose(value):
            return rf"{value} \text{{ {leading['word']}}}" if changes_meaning(leading["word"]) else value
    if is_prose(result):
        return None
    return result if is_prose(statement) else statement
