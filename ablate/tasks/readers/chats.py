"""Read a cell that holds chat messages."""

import re
from typing import Any

from ablate.tasks import rendered
from ablate.tasks.problems import Message
from ablate.tasks.readers.text import unix_lines
from ablate.tasks.readers.values import CellError, holds_nothing, parse_nested, quoted, text_of

_SERIALISED_CHAT = re.compile(r"""\s*\[\s*\{\s*["'](?:role|content|from|value)["']""")
_ROLES = {"system": "system", "user": "user", "human": "user", "assistant": "assistant", "gpt": "assistant"}
_TOOL_ROLES = ("tool", "function", "function_call", "tool_call", "tool_response", "observation", "ipython")
_WHOLE_CHATS = "Use chats without tools, or for SFT set data.turns=all and write their output with the role tool."
_FIELDS_BESIDE_TEXT = (
    "tool_calls",
    "function_call",
    "function_calls",
    "tools",
    "functions",
    "image",
    "images",
    "audio",
)


def is_chat(value: Any) -> bool:
    return (
        isinstance(value, list)
        and bool(value)
        and isinstance(value[0], dict)
        and ("role" in value[0] or "from" in value[0])
    )


def parse_chat(value: Any, verbatim: bool = False) -> tuple[Message, ...]:
    """Return a cell's chat messages, or none if it is plain text. Their texts are tidied, unless `verbatim`."""
    if isinstance(value, str) and _SERIALISED_CHAT.match(value) and isinstance(value := parse_nested(value), str):
        raise CellError("it begins like chat messages, but is not valid JSON. Write the cell with json.dumps.")
    return tuple(_parse_message(item, verbatim) for item in value) if isinstance(value, list) else ()


def prompt_text(value: Any, verbatim: bool = False) -> str:
    """Return a cell's text. The space with which a chat template ends is part of that template, and is kept."""
    if verbatim and isinstance(value, str):
        return value
    text = text_of(value)
    if isinstance(value, str) and rendered.is_rendered(text):
        return text + unix_lines(value[len(value.rstrip()) :])
    return text


def _parse_message(item: Any, verbatim: bool) -> Message:
    for name in _FIELDS_BESIDE_TEXT if isinstance(item, dict) else ():
        if not holds_nothing(item.get(name)):
            fix = _WHOLE_CHATS if name == "tool_calls" else "Use chats of text without tools."
            raise CellError(f"a message has {name}, which the model would not get. {fix}")
    if isinstance(item, dict) and {"from", "value"} <= item.keys():  # ShareGPT's names
        item = {"role": item["from"], "content": item["value"], **item}
    if not isinstance(item, dict) or not {"role", "content"} <= item.keys():
        raise CellError('it is a list, but not of chat messages. Write each as {"role": …, "content": …}.')
    role, content = text_of(item["role"]).lower(), item["content"]
    if role in _TOOL_ROLES:
        raise CellError(f"a message has the role {quoted(role)}, but no tools are run. {_WHOLE_CHATS}")
    if role not in _ROLES:
        raise CellError(f"a message has the role {quoted(role)}. Use system, user or assistant.")
    text = "".join(map(_text_part, content)) if isinstance(content, list) else content
    return Message(_ROLES[role], prompt_text(text, verbatim))


def _text_part(part: Any) -> str:
    is_text = isinstance(part, dict) and part.get("type", "text") == "text"
    text = part.get("text", part.get("content")) if is_text else part
    if not isinstance(text, str):
        raise CellError("a message has a part that is not text, such as an image or a tool call. Use text only.")
    return text
