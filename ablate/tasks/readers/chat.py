"""Prompts and completions that are chat messages."""

import re
from typing import Any

from ablate.tasks.problems import Message
from ablate.tasks.readers.table import CellError, quoted
from ablate.tasks.readers.values import text_of, unpacked

_ROLES = ("system", "user", "assistant")
_SERIALISED = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content)["']""")


def is_chat(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict) and "role" in value[0]


def messages_of(value: Any) -> tuple[Message, ...]:
    """Empty if the cell is plain text."""
    if isinstance(value, str) and _SERIALISED.match(value) and isinstance(value := unpacked(value), str):
        raise CellError("it begins like chat messages, but is not valid JSON. Write the cell with json.dumps.")
    return tuple(_message(item) for item in value) if isinstance(value, list) else ()


def _message(item: Any) -> Message:
    if not isinstance(item, dict) or not {"role", "content"} <= item.keys():
        raise CellError('it is a list, but not of chat messages. Write each as {"role": …, "content": …}.')
    role, content = text_of(item["role"]).lower(), item["content"]
    if role not in _ROLES:
        raise CellError(f"a message has the role {quoted(role)}. Use system, user or assistant.")
    if item.get("tool_calls"):
        raise CellError("a message has tool calls. Only text is supported.")
    if isinstance(content, list):
        content = "".join(_text_part(part) for part in content)
    return Message(role, text_of(content))


def _text_part(part: Any) -> str:
    is_text = isinstance(part, dict) and part.get("type", "text") == "text"
    text = part.get("text", part.get("content")) if is_text else part
    if not isinstance(text, str):
        raise CellError("a message has a part that is not text, such as an image. Only text is supported.")
    return text
