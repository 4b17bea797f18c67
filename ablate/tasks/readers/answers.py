"""Read a row's gold answer, and the reasoning that leads to it."""

import re
from collections.abc import Sequence
from fractions import Fraction
from itertools import combinations
from typing import Any, NamedTuple

from ablate.tasks import gsm8k
from ablate.tasks.boxes import boxed, last_box, tagged
from ablate.tasks.readers.chats import is_chat, parse_chat
from ablate.tasks.readers.columns import ALTERNATIVES, ProblemColumns
from ablate.tasks.readers.option_texts import comparable
from ablate.tasks.readers.table import Column, ReadSettings, Row, RowError, Table, folded
from ablate.tasks.readers.values import CellError, parse_nested, quoted, text_of
from ablate.tasks.thinking import after_thinking

_FINAL_MARK = re.compile(r"(?<!#)####(?!#)\s*([^\n#]+)\Z")
_THOUSANDS = r"[1-9]\d{0,2}(?:,\d{3})+"
# One number with one comma, perhaps with a unit or a currency. It matches neither (1,5) nor 1,2,3.
_COMMA_NUMBER = re.compile(r"[^\d,(\[{=]*(\d+(?:[.\s]\d{3})*,\d+)(?:[eE][-+]?\d+)?[^\d,)\]}]*")
_POINT_NUMBER = re.compile(r"-?\d+\.(?!\d{3}$)\d+")
_ONLY_A_BOX = re.compile(r"[$\s]*(?:\\[(\[])?\s*\\(?:boxed|fbox)\s*\{\s*\}\s*(?:\\[)\]])?[$\s.]*")
_WORD = re.compile(r"(?<!\S)[^\W\d_]{2,}[.,:]?(?!\S)|[\u3040-\u9fff]{2}")
_CALCULATION = re.compile(r"(?:^|: )[\d\s.+\-*/×÷()^$]+=")
_MONTH = "(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)"
_SPREADSHEET_NOTATIONS = {
    re.compile(r"\([$€£]?(?:\d+|\d[\d,]*\.\d+)\)|[$€£]?\d[\d,.]*-"): "a negative in accounting. Write -5, or else 5",
    re.compile(rf"\d\d?-{_MONTH}|{_MONTH}-\d\d"): "a fraction that Excel made a date. Type it again as Text",
    re.compile(r"-?\d\.\d{5}E\+[1-9]\d"): "a long number that Excel rounded. Type it again as Text",
}
_LIST_OF_TEXTS = re.compile(r"""\[\s*["'].*["']\s*,?\s*\]""", re.DOTALL)  # unlike [1, 2], which is an interval
_MATHS = re.compile(r"[\d\\]")
_LONG_WORD = re.compile(r"(?<![\\\w])[^\W\d_]{3}")
_DIFFERENT_VALUES = (
    'it holds a list of different numbers or formulas. If all are needed, write them as one text, such as "1, 4" or '
    f'"(1, 4)". If any one is right, name the column {ALTERNATIVES}.'
)


class Solution(NamedTuple):
    """A gold answer and the reasoning that leads to it. Either may be empty."""

    gold: str
    reasoning: str
    other_golds: tuple[str, ...] = ()


def read_solution(row: Row, table: Table, columns: ProblemColumns, reply: str, settings: ReadSettings) -> Solution:
    """Return a row's solution. `reply` is the last message of its chat, which stands in for a solution column."""
    key, needs_gold = settings.key("answer_column"), settings.needs_gold
    answers = [row.read(each, _parse_answer, table.class_names.get(str(each)), needs_gold) for each in columns.answers]
    for column, answer in zip(columns.answers, answers, strict=True):
        may_be_parts = answer.other_golds and folded(column[-1]) != folded(ALTERNATIVES)
        if may_be_parts and _are_different_values([answer.gold, *answer.other_golds]):
            raise RowError(f"{row.place}, column {str(column)!r}: {_DIFFERENT_VALUES}")
    row.refuse_disagreement(columns.answers, [answer.gold for answer in answers], key)
    text = next(filter(None, [row.read(column, _solution_text) for column in columns.solutions]), reply)
    gold, reasoning, others = _split_solution(text)
    if answers:
        gold, _, others = max(answers, key=lambda answer: (answer.gold, answer.other_golds))
        # Beside an answer column, a short solution is reasoning unless it only repeats that answer.
        if not reasoning and _split_answer(text).gold != gold:
            reasoning = text
        reasoning = reasoning or max(answer.reasoning for answer in answers)
    if needs_gold and not gold:
        for column, answer in zip(columns.answers, answers, strict=True):
            if answer.reasoning:
                raise RowError(
                    f"{row.place}, column {str(column)!r}: the answer is {len(answer.reasoning.split())} words of "
                    "prose, which the grader cannot compare with a reply. Shorten it to the final answer, put that "
                    f"in \\boxed{{}}, or set {settings.verifier_key} to a judge of your own."
                )
        if text and not answers:
            raise RowError(
                f"{row.place}: the solution has no \\boxed{{}} and does not end in #### and an answer. Mark its "
                f"answer, or set {key} to a column of bare answers."
            )
        raise RowError(f"{row.place}: the answer is empty. Fill it in, or remove the row.")
    return Solution(gold, reasoning, others)


def may_have_decimal_commas(table: Table, golds: Sequence[str]) -> bool:
    """Return whether 3,5 could be a decimal. A program that also writes 0.5 never means that. A person may."""
    return table.is_spreadsheet or not any(map(_POINT_NUMBER.fullmatch, golds))


def refuse_ambiguous_number(row: Row, table: Table, column: Column, gold: str) -> None:
    """Refuse a gold with a decimal comma, or in a notation of Excel's."""
    for pattern, cause in _SPREADSHEET_NOTATIONS.items():
        if table.is_spreadsheet and pattern.fullmatch(gold):
            raise RowError(f"{row.place}, column {str(column)!r}: {quoted(gold)} looks like {cause}.")
    if "," not in gold or not (match := _COMMA_NUMBER.fullmatch(gold)):
        return
    is_thousands = re.fullmatch(_THOUSANDS, number := match[1])
    if table.has_semicolons or not is_thousands:
        decimal = re.sub(r"[.\s]", "", number).replace(",", ".")
        comma, meaning = ("", "thousands") if is_thousands else (", ", "a list")
        raise RowError(
            f"{row.place}, column {str(column)!r}: the comma in {quoted(gold)} is ambiguous. "
            f"Write {decimal} for a decimal, or {number.replace(',', comma)} for {meaning}."
        )


def _parse_answer(value: Any, class_names: Sequence[str] | None, needs_gold: bool) -> Solution:
    if class_names and isinstance(value, int):
        return _split_answer(class_names[value] if 0 <= value < len(class_names) else "")
    if needs_gold and isinstance(value, str) and _LIST_OF_TEXTS.fullmatch(value.strip()):
        value = parse_nested(value)
        if isinstance(value, str) or any(re.search(r"[\a\b\f\v]|[\t\n\r][a-z]", str(each)) for each in value):
            raise CellError("it looks like a list of answers, but is not valid. Write it with json.dumps.")
    if needs_gold and isinstance(value, list) and len(value) > 1:
        return _accepted_answers(value)
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    # A user's own verifier finds a structured answer among the problem's columns.
    return _split_answer("" if isinstance(value, list | dict) and not needs_gold else text_of(value))


def _accepted_answers(values: list[Any]) -> Solution:
    """Return the first of several accepted answers, with the others beside it."""
    gold, *others = dict.fromkeys(filter(None, (_split_answer(text_of(each)).gold for each in values))) or [""]
    return Solution(gold, "", tuple(others))


def _are_different_values(golds: Sequence[str]) -> bool:
    """Return whether two of the golds are numbers or formulas that differ, unless one is the other rounded."""
    formulas = [gold for gold in golds if _MATHS.search(gold) and not _LONG_WORD.search(gold)]
    values = [(comparable(gold.rpartition("=")[2]), _rounding_error(gold)) for gold in formulas]
    for (one, one_error), (other, other_error) in combinations(values, 2):
        if isinstance(one, Fraction) and isinstance(other, Fraction):
            if abs(one - other) > max(one_error, other_error):
                return True
        elif one != other:
            return True
    return False


def _rounding_error(number: str) -> Fraction:
    decimals = re.search(r"\.(\d+)", number)
    return Fraction(1, 2 * 10 ** len(decimals[1])) if decimals else Fraction(0)


def _solution_text(value: Any) -> str:
    if isinstance(value, list) and not is_chat(value):
        value = value[0] if value else None  # the first of several solutions
    if isinstance(value, dict | list) and not is_chat(value):
        return ""
    return chat[-1].content if (chat := parse_chat(value)) else text_of(value)


def _split_answer(text: str) -> Solution:
    """Split an answer cell. If no answer is marked in it, it is the gold unless it is long prose."""
    is_prose = len(text) > 200 and len(_WORD.findall(text)) > 20
    return _split_marked(text) or (Solution("", text) if is_prose else Solution(text, ""))


def _split_solution(text: str) -> Solution:
    """Split a solution cell. If no answer is marked in it, it is reasoning unless it is one short line of maths."""
    is_bare = len(text) <= 80 and "\n" not in text and len(_WORD.findall(text)) <= 1 and not _CALCULATION.search(text)
    return _split_marked(text) or (Solution(text, "") if is_bare else Solution("", text))


def _split_marked(text: str) -> Solution | None:
    """Split a text whose answer is marked by GSM8K's `####`, by boxes or by tags, as the grader would read it."""
    if "####" in text and (mark := _FINAL_MARK.search(text)):
        gold = last_box(mark[1]) or mark[1].strip()
        if len(_WORD.findall(gold)) <= 2:  # with more words it is a Markdown heading
            if re.fullmatch(rf"-?{_THOUSANDS}(?:\.\d+)?", gold):
                gold = gold.replace(",", "")
            return Solution(gold, gsm8k.parse("", "", text).reasoning)
    for part in (after_thinking(text), text):  # some solutions end with their think block
        if "box" in part and (box := boxed(part)):
            return Solution(box, "" if _ONLY_A_BOX.fullmatch("".join(text.rsplit(box, 1))) else text)
        if answer := tagged(part):
            return Solution(answer, text)
    return None
