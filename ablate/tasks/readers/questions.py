"""Read a row's question, which is text or a chat, with its instruction, its input and its system message."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from ablate.tasks import rendered
from ablate.tasks.problems import Message
from ablate.tasks.readers.chats import parse_chat, prompt_text
from ablate.tasks.readers.columns import ProblemColumns
from ablate.tasks.readers.table import Column, ReadSettings, Row, RowError, folded
from ablate.tasks.readers.values import CellError, is_blank, text_of


class Question(NamedTuple):
    """What a row asks. For a chat, `text` is the user's last message."""

    text: str
    chat: tuple[Message, ...] = ()
    reply: str = ""  # the assistant's message that followed it, which serves as the solution
    is_plain_text: bool = False  # `chat` was made from a text and a system column
    given: str | tuple[Message, ...] = ""  # the cell's own text or chat, with nothing added or stripped

    def with_text(self, text: str) -> "Question":
        """Return the question with `text` in place of its own, also in its chat."""
        return self._replace(text=text, chat=(*self.chat[:-1], Message("user", text)) if self.chat else ())


def read_question(row: Row, columns: ProblemColumns, settings: ReadSettings) -> Question:
    # In TRL's `prompt` column, a last message from the assistant is a prefill, not a solution.
    found = [row.read(column, _parse_question, folded(str(column)) != "prompt") for column in columns.questions]
    row.refuse_disagreement(columns.questions, [each.text for each in found], settings.key("question_column"))
    question = max(found, key=lambda each: (bool(each.text), len(each.chat)))
    if not question.text:
        raise RowError(f"{row.place}: the question is empty. Fill it in, or remove the row.")
    before, after = _texts(row, columns.instructions), _texts(row, columns.inputs)
    whole = question.with_text("\n\n".join([*before, question.text, *after]))
    whole = _with_system_message(whole, row, columns.systems, settings)
    if rendered.is_rendered(question.text):
        _check_rendered(row, question.text, has_more=bool(before or after or whole.chat[:-1]))
    return whole


def _texts(row: Row, columns: Sequence[Column]) -> list[str]:
    return list(filter(None, (row.read(column, text_of) for column in columns)))


def _with_system_message(question: Question, row: Row, columns: Sequence[Column], settings: ReadSettings) -> Question:
    """Return the question as a chat that opens with the text of the row's system column, if that is filled."""
    for column in columns:
        if not (system := row.read(column, text_of)):
            continue
        chat = question.chat or (Message("user", question.text),)
        if chat[0].role != "system":
            question = question._replace(chat=(Message("system", system), *chat), is_plain_text=not question.chat)
        elif chat[0].content != system:
            raise RowError(
                f"{row.place}: the column {str(column)!r} differs from the row's other system message. "
                f"Remove one, or set {settings.ignoring([column])}."
            )
    return question


def _check_rendered(row: Row, text: str, has_more: bool) -> None:
    cause = f"{row.place}: the question already holds a chat template"
    if has_more:
        raise RowError(f"{cause}, and further messages or columns would stand outside it. Store it without one.")
    if rendered.holds_reply(text):
        raise RowError(f"{cause}, with the assistant's whole reply. End it where that reply begins.")


def _parse_question(value: Any, may_hold_reply: bool) -> Question:
    if not (chat := parse_chat(value)):
        return (
            Question("") if is_blank(value) else Question(prompt_text(value), given=prompt_text(value, verbatim=True))
        )
    reply = ""
    if may_hold_reply and len(chat) > 1 and chat[-1].role == "assistant":
        chat, reply = chat[:-1], chat[-1].content
    if chat[-1].role != "user":
        raise CellError(f"the prompt ends with the {chat[-1].role}'s message. End it with the user's.")
    return Question(chat[-1].content, chat, reply, given=parse_chat(value, verbatim=True)[: len(chat)])
