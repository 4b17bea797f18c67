"""A stored answer or rollout as the page shows it: one reply, or a conversation."""

import json
from typing import Any

from ablate.analysis.words import truncated
from ablate.store.folder import Row

MAX_CHARACTERS = 4000  # of one text in a saved page


def text_of(value: object, limit: int | None = MAX_CHARACTERS) -> str:
    """Return any stored value as text, without its middle if it is over `limit` characters long."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return truncated(text, limit) if limit else text


def reply_of(row: Row, limit: int | None = MAX_CHARACTERS) -> dict[str, Any]:
    """Return `text`, or for an episode of several turns `messages`, `turns` and `ending`."""
    if not row.get("messages"):
        return {"text": text_of(row.get("response", ""), limit)}
    messages = [
        {
            "role": message["role"],
            "text": text_of(message.get("content") or "", limit),
            "calls": [text_of(_call(call), limit) for call in message.get("tool_calls") or ()],
        }
        for message in row["messages"]
    ]
    return {"messages": messages, "turns": row.get("turns"), "ending": row.get("ending")}


def _call(call: Row) -> str:
    function = call.get("function", call)
    return f"{function.get('name')}({text_of(function.get('arguments', ''), limit=None)})"
