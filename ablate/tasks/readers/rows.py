"""Read each row's question, which is text or a chat, and its gold answer and reasoning."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ablate.system.errors import AblateError
from ablate.tasks import gsm8k
from ablate.tasks.boxes import last_box
from ablate.tasks.problems import Message
from ablate.tasks.readers.columns import ProblemColumns
from ablate.tasks.readers.table import Column, ReadSettings, Table, folded
from ablate.tasks.readers.values import CellError, is_blank, listed, parse_nested, quoted, text_of

_SERIALISED_CHAT = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content)["']""")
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


class Question(NamedTuple):
    """What a row asks. For a chat, `text` is the user's last message."""

    text: str
    chat: tuple[Message, ...] = ()
    reply: str = ""  # the assistant's message that followed it, which serves as the solution


class Solution(NamedTuple):
    """A gold answer and the reasoning that leads to it. Either may be empty."""

    gold: str
    reasoning: str


def read_questions(table: Table, columns: ProblemColumns, settings: ReadSettings) -> list[Question]:
    # In TRL's `prompt` column, a last message from the assistant is a prefill, not a solution.
    may_hold_reply = {column: folded(str(column)) != "prompt" for column in columns.questions}
    questions = []
    for row in table.rows:
        found = [row.read(column, _parse_question, may) for column, may in may_hold_reply.items()]
        row.refuse_disagreement(columns.questions, [each.text for each in found], settings.key("question_column"))
        questions.append(max(found, key=lambda each: (bool(each.text), len(each.chat))))
        if not questions[-1].text:
            raise AblateError(f"{row.place}: the question is empty. Fill it in, or remove the row.")
    if table.is_spreadsheet and folded(questions[-1].text) in ("total", "totals", "grandtotal", "sum", "average"):
        raise AblateError(f"{table.rows[-1].place}: the last row is a total, not a problem. Remove it.")
    return questions


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict) and "role" in value[0]


def _parse_chat(value: Any) -> tuple[Message, ...]:
    """Return a cell's chat messages, or none if it is plain text."""
    if isinstance(value, str) and _SERIALISED_CHAT.match(value) and isinstance(value := parse_nested(value), str):
        raise CellError("it begins like chat messages, but is not valid JSON. Write the cell with json.dumps.")
    return tuple(_parse_message(item) for item in value) if isinstance(value, list) else ()


def _parse_question(value: Any, may_hold_reply: bool) -> Question:
    if not (chat := _parse_chat(value)):
        return Question("" if is_blank(value) else text_of(value))
    reply = ""
    if may_hold_reply and len(chat) > 1 and chat[-1].role == "assistant":
        chat, reply = chat[:-1], chat[-1].content
    if chat[-1].role != "user":
        raise CellError(f"the prompt ends with the {chat[-1].role}'s message. End it with the user's.")
    return Question(chat[-1].content, chat, reply)


def _parse_message(item: Any) -> Message:
    if not isinstance(item, dict) or not {"role", "content"} <= item.keys():
        raise CellError('it is a list, but not of chat messages. Write each as {"role": …, "content": …}.')
    role, content = text_of(item["role"]).lower(), item["content"]
    if role not in ("system", "user", "assistant"):
        raise CellError(f"a message has the role {quoted(role)}. Use system, user or assistant.")
    if item.get("tool_calls"):
        raise CellError("a message has tool calls. Only text is supported.")
    return Message(role, text_of("".join(map(_text_part, content)) if isinstance(content, list) else content))


def _text_part(part: Any) -> str:
    is_text = isinstance(part, dict) and part.get("type", "text") == "text"
    text = part.get("text", part.get("content")) if is_text else part
    if not isinstance(text, str):
        raise CellError("a message has a part that is not text, such as an image. Only text is supported.")
    return text


def read_solutions(
    table: Table, columns: ProblemColumns, replies: Sequence[str], settings: ReadSettings
) -> list[Solution]:
    """Return each row's solution. `replies` are the assistant's last messages, for rows without a solution column."""
    key, needs_gold = settings.key("answer_column"), settings.needs_gold
    if needs_gold and not (columns.answers or columns.solutions or any(replies)):
        raise AblateError(
            f"{table.name} has no column named answer, gold or solution. Set {key} to one of: {listed(table.names)}."
        )
    solutions = []
    for row, reply in zip(table.rows, replies, strict=True):
        answers = [
            row.read(each, _parse_answer, table.class_names.get(str(each)), needs_gold) for each in columns.answers
        ]
        row.refuse_disagreement(columns.answers, [answer.gold for answer in answers], key)
        text = next(filter(None, [row.read(column, _solution_text) for column in columns.solutions]), reply)
        gold, reasoning = _split_solution(text)
        if answers:
            gold = max(answer.gold for answer in answers)
            # Beside an answer column, a short solution is reasoning unless it only repeats that answer.
            if not reasoning and _split_answer(text).gold != gold:
                reasoning = text
            reasoning = reasoning or max(answer.reasoning for answer in answers)
        if needs_gold and not gold:
            if any(answer.reasoning for answer in answers) or (text and not answers):
                raise AblateError(
                    f"{row.place}: the solution has no \\boxed{{}} and does not end in #### and an answer. Mark its "
                    f"answer, or set {key} to a column of bare answers."
                )
            raise AblateError(f"{row.place}: the answer is empty. Fill it in, or remove the row.")
        solutions.append(Solution(gold, reasoning))
    return solutions


def refuse_ambiguous_numbers(table: Table, column: Column, golds: Mapping[int, str]) -> None:
    """Refuse golds with a decimal comma, or in a notation of Excel's. The keys of `golds` are row indices."""
    # A program that writes 0.5 in one row does not mean a decimal by 3,5 in another. A person might.
    if not table.is_spreadsheet and any(map(_POINT_NUMBER.fullmatch, golds.values())):
        return
    for index, gold in golds.items():
        place = f"{table.rows[index].place}, column {str(column)!r}"
        for pattern, cause in _SPREADSHEET_NOTATIONS.items():
            if table.is_spreadsheet and pattern.fullmatch(gold):
                raise AblateError(f"{place}: {quoted(gold)} looks like {cause}.")
        if "," not in gold or not (match := _COMMA_NUMBER.fullmatch(gold)):
            continue
        is_thousands = re.fullmatch(_THOUSANDS, number := match[1])
        if table.has_semicolons or not is_thousands:
            decimal = re.sub(r"[.\s]", "", number).replace(",", ".")
            comma, meaning = ("", "thousands") if is_thousands else (", ", "a list")
            raise AblateError(
                f"{place}: the comma in {quoted(gold)} is ambiguous. "
                f"Write {decimal} for a decimal, or {number.replace(',', comma)} for {meaning}."
            )


def _parse_answer(value: Any, class_names: Sequence[str] | None, needs_gold: bool) -> Solution:
    if class_names and isinstance(value, int):
        return _split_answer(class_names[value] if 0 <= value < len(class_names) else "")
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    # A user's own verifier finds a structured answer among the problem's columns.
    return _split_answer("" if isinstance(value, list | dict) and not needs_gold else text_of(value))


def _solution_text(value: Any) -> str:
    if isinstance(value, list) and not is_chat(value):
        value = value[0] if value else None  # the first of several solutions
    if isinstance(value, dict | list) and not is_chat(value):
        return ""
    return chat[-1].content if (chat := _parse_chat(value)) else text_of(value)


def _split_answer(text: str) -> Solution:
    """Split an answer cell. If no answer is marked in it, it is the gold unless it is long prose."""
    is_prose = len(text) > 200 and len(_WORD.findall(text)) > 20
    return _split_marked(text) or (Solution("", text) if is_prose else Solution(text, ""))


def _split_solution(text: str) -> Solution:
    """Split a solution cell. If no answer is marked in it, it is reasoning unless it is one short line of maths."""
    is_bare = len(text) <= 80 and "\n" not in text and len(_WORD.findall(text)) <= 1 and not _CALCULATION.search(text)
    return _split_marked(text) or (Solution(text, "") if is_bare else Solution("", text))


def _split_marked(text: str) -> Solution | None:
    """Split a text whose answer is marked by GSM8K's `####` or by a box."""
    if "####" in text and (mark := _FINAL_MARK.search(text)):
        gold = last_box(mark[1]) or mark[1].strip()
        if len(_WORD.findall(gold)) <= 2:  # with more words it is a Markdown heading
            if re.fullmatch(rf"-?{_THOUSANDS}(?:\.\d+)?", gold):
                gold = gold.replace(",", "")
            return Solution(gold, gsm8k.parse("", "", text).reasoning)
    if "box" in text and (box := last_box(text)):
        return Solution(box, "" if _ONLY_A_BOX.fullmatch("".join(text.rsplit(box, 1))) else text)
    return None
