"""Read chats whole, with every reply, tool call and tool output, for `data.turns=all`."""

import json
from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from ablate.system.errors import AblateError
from ablate.tasks.conversations import ChatMessage
from ablate.tasks.problems import Problem
from ablate.tasks.readers.chats import parse_chat
from ablate.tasks.readers.rows import BadRows, Reading, row_ids
from ablate.tasks.readers.table import Column, ReadSettings, Row, Table
from ablate.tasks.readers.values import CellError, holds_nothing, json_of, listed, parse_nested, quoted

_CHAT_COLUMNS = (("messages",), ("conversations",), ("prompt", "completion"))  # several are joined
_THINKING = ("reasoning_content", "thinking")


def read_whole_chats(table: Table, settings: ReadSettings) -> Reading:
    """Return a problem for each chat. It asks what precedes the first reply, and its solution is all the rest."""
    columns, tool_columns = _chat_columns(table, settings), table.find("tools")
    bad = BadRows({index: f"{row.place}: {row.fault}" for index, row in enumerate(table.rows) if row.fault})
    problems = []
    for index, (row, id) in enumerate(zip(table.rows, row_ids(table), strict=True)):
        with bad.noting(index):
            if not row.fault:
                problems.append(_problem(row, id, columns, tool_columns))
    bad.settle(table, settings)
    used = {column[0] for column in (*columns, *tool_columns, *table.find("id", "split"))}
    return Reading(tuple(problems), tuple(name for name in table.names if name not in used))


def _chat_columns(table: Table, settings: ReadSettings) -> list[Column]:
    chosen = settings.file.question_column
    for names in [(chosen,)] if chosen else _CHAT_COLUMNS:
        if len(columns := table.find(*names)) == len(names):
            return columns
    raise AblateError(
        f"{table.name} has no column named {chosen or 'messages'}, which data.turns=all reads. Set "
        f"{settings.key('question_column')} to one of: {listed(table.names)}."
    )


def _problem(row: Row, id: str, columns: list[Column], tool_columns: list[Column]) -> Problem:
    messages = [message for column in columns for message in row.read(column, _parse_messages)]
    first_reply = row.read(columns[-1], lambda _: _first_reply(messages))
    chat = row.read(columns[0], lambda _: parse_chat(messages[:first_reply]))
    later = messages[first_reply:]
    while later[-1]["role"] != "assistant":  # nothing would be trained on them
        later.pop()
    return Problem(
        id=id,
        question=chat[-1].content,
        gold="",
        chat=chat,
        later_messages=tuple(later),
        tools=tuple(tool for column in tool_columns for tool in row.read(column, _parse_tools)),
    )


def _first_reply(messages: list[ChatMessage]) -> int:
    """Return the index of the first reply, and refuse an order of roles that no episode has."""
    roles = [message["role"] for message in messages]
    if "assistant" not in roles or roles[: roles.index("assistant")][-1:] != ["user"]:
        raise CellError("the chat has no reply of the assistant to a message of the user's. Add one.")
    if "system" in roles[1:] or ("assistant", "assistant") in pairwise(roles):
        raise CellError("the chat has a late system message, or two replies in a row. Join or remove them.")
    for earlier, later in pairwise(messages):
        if later["role"] == "tool" and earlier["role"] != "tool" and "tool_calls" not in earlier:
            raise CellError("a tool's output follows no tool call. Give the reply before it its tool_calls.")
        if later["role"] == "user" and "tool_calls" in earlier:
            raise CellError("a tool call has no output. Follow it with a message whose role is tool.")
    return roles.index("assistant")


def _parse_messages(value: Any) -> list[ChatMessage]:
    items = parse_nested(value)
    if not isinstance(items, list) or not items or not all(isinstance(item, dict) for item in items):
        raise CellError('it is no list of chat messages. Write each as {"role": …, "content": …}.')
    return list(map(_parse_message, items))


def _parse_message(item: Mapping[str, Any]) -> ChatMessage:
    # Arrow gives every message the fields of all, with None where it lacks one.
    fields = {name: value for name, value in item.items() if value is not None}
    if item.get("role") == "tool":
        content = item.get("content")
        text = content if isinstance(content, str) else json.dumps(json_of(content), ensure_ascii=False)
        names: dict[str, str] = {name: str(fields[name]) for name in ("name", "tool_call_id") if name in fields}
        return {"role": "tool", **names, "content": text}
    calls = fields.pop("tool_calls", None)
    calls = None if holds_nothing(calls) else calls
    (message,) = parse_chat([{"value" if "from" in fields else "content": "", **fields}])
    if calls and message.role != "assistant":
        raise CellError(f"a message of the {message.role} has tool_calls. Only the assistant's may.")
    thinking = {name: str(fields[name]) for name in _THINKING if name in fields}
    tool_calls = {"tool_calls": list(map(_parse_call, _listed(calls)))} if calls else {}
    return {"role": message.role, "content": message.content, **thinking, **tool_calls}


def _parse_call(call: Any) -> dict[str, Any]:
    """Return a call in transformers' format. OpenAI's has the arguments as JSON text."""
    function = call.get("function") or call if isinstance(call, dict) else None
    if isinstance(function, dict) and isinstance(function.get("name"), str):
        arguments = parse_nested(function.get("arguments") or {})
        if isinstance(arguments, dict):
            identified = {"id": str(call["id"])} if call.get("id") else {}
            named = {"name": function["name"], "arguments": json_of(arguments)}
            return {**identified, "type": "function", "function": named}
    raise CellError(f"the tool call {quoted(str(call))} lacks a name, or its arguments are no JSON object. Correct it.")


def _parse_tools(value: Any) -> list[dict[str, Any]]:
    tools = [] if holds_nothing(value) else list(map(parse_nested, _listed(value)))
    if not all(isinstance(tool, dict) for tool in tools):
        raise CellError("it is no list of tools' JSON schemas. Write each as transformers' get_json_schema does.")
    return [json_of(tool) for tool in tools]


def _listed(value: Any) -> list[Any]:
    parsed = parse_nested(value)
    return parsed if isinstance(parsed, list) else [parsed]
