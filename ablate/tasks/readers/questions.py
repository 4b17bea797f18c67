"""Read a row's question, which is text or a chat."""

import re
from typing import Any, NamedTuple

from ablate.tasks import rendered
from ablate.tasks.problems import Message
from ablate.tasks.readers.columns import ProblemColumns
from ablate.tasks.readers.table import ReadSettings, Row, RowError, folded
from ablate.tasks.readers.text import unix_lines
from ablate.tasks.readers.values import CellError, is_blank, parse_nested, quoted, text_of

_SERIALISED_CHAT = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content|from|value)["']""")
_ROLES = {"system": "system", "user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}


class Question(NamedTuple):
    """What a row asks. For a chat, `text` is the user's last message."""

    text: str
    chat: tuple[Message, ...] = ()
    reply: str = ""  # the assistant's message that followed it, which serves as the solution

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
    inputs = filter(None, (row.read(column, text_of) for column in columns.inputs))
    return question.with_text("\n\n".join([question.text, *inputs])) if columns.inputs else question


def is_chat(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and isinstance(value[0], dict)
        and ("role" in value[0] or "from" in value[0])
    )


def parse_chat(value: Any) -> tuple[Message, ...]:
    """Return a cell's chat messages, or none if it is plain text."""
    if isinstance(value, str) and _SERIALISED_CHAT.match(value) and isinstance(value := parse_nested(value), str):
        raise CellError("it begins like chat messages, but is not valid JSON. Write the cell with json.dumps.")
    return tuple(_parse_message(item) for item in value) if isinstance(value, list) else ()


def _parse_question(value: Any, may_hold_reply: bool) -> Question:
    if not (chat := parse_chat(value)):
        return Question("" if is_blank(value) else _prompt_text(value))
    reply = ""
    if may_hold_reply and len(chat) > 1 and chat[-1].role == "assistant":
        chat, reply = chat[:-1], chat[-1].content
    if chat[-1].role != "user":
        raise CellError(f"the prompt ends with the {chat[-1].role}'s message. End it with the user's.")
    return Question(chat[-1].content, chat, reply)


def _parse_message(item: Any) -> Message:
    if isinstance(item, dict) and {"from", "value"} <= item.keys():  # ShareGPT's names
        item = {"role": item["from"], "content": item["value"], **item}
    if not isinstance(item, dict) or not {"role", "content"} <= item.keys():
        raise CellError('it is a list, but not of chat messages. Write each as {"role": …, "content": …}.')
    role, content = text_of(item["role"]).lower(), item["content"]
    if role not in _ROLES:
        raise CellError(f"a message has the role {quoted(role)}. Use system, user or assistant.")
    if item.get("tool_calls"):
        raise CellError("a message has tool calls. Only text is supported.")
    return Message(
        _ROLES[role], _prompt_text("".join(map(_text_part, content)) if isinstance(content, list) else content)
    )


def _prompt_text(value: Any) -> str:
    """Return a cell's text. The space with which a chat template ends is part of that template, and is kept."""
    text = text_of(value)
    if isinstance(value, str) and rendered.is_rendered(text):
        return text + unix_lines(value[len(value.rstrip()) :])
    return text


def _text_part(part: Any) -> str:
    is_text = isinstance(part, dict) and part.get("type", "text") == "text"
    text = part.get("text", part.get("content")) if is_text else part
    if not isinstance(text, str):
        raise CellError("a message has a part that is not text, such as an image. Only text is supported.")
    return text
