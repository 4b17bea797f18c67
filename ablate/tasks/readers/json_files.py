"""Read JSON and JSONL: objects in a series, in a list or in splits, and the layouts that pandas writes."""

import json
import re
from typing import Any

from ablate.system.errors import AblateError, first_line
from ablate.tasks.readers.chats import is_chat
from ablate.tasks.readers.columns import FALLBACK_QUESTIONS, QUESTIONS
from ablate.tasks.readers.prompt_columns import INPUTS, INSTRUCTIONS, SYSTEMS, TOOLS
from ablate.tasks.readers.table import ReadSettings, Row, Table, folded
from ablate.tasks.readers.values import LONE_SURROGATE, CellError, JsonNumber, is_blank

_CONSTANTS = {"NaN": None, "Infinity": JsonNumber("Infinity"), "-Infinity": JsonNumber("-Infinity")}
_NOT_SPACE = re.compile(r"\S")
_NEXT_OBJECT = re.compile(r"\s*(?:\Z|(?<=\n)\{[^\n]*\}[ \t]*(?:\n|\Z))")  # what follows a line of JSONL
_SHARED_KEYS = set(map(folded, INSTRUCTIONS + SYSTEMS + TOOLS))  # beside a list of problems, they hold for each
# This is valid JSON, but does not say what was meant: \frac is a form feed and "rac".
_LATEX_AS_ESCAPE = re.compile(r"\\(?<!\\\\)(?:frac|boxed|binom|begin|beta|bar|times|text|theta|tan|right|neq)\b")


def read_json(text: str, name: str, settings: ReadSettings) -> Table:
    if re.match(r"\s*[^\s\[{]", text):
        raise AblateError(f"{name} does not begin with {{ or [. Remove what precedes the JSON, or name a table .csv.")
    values, split = _unwrapped(_values(text, name), name, settings)
    has_escapes = _escape_fault(text)
    rows = []
    for start, value in values:
        is_list = isinstance(value, list) and not _is_turns(value)
        for number, given in enumerate(value if is_list else [value], 1):
            place = f"{start}, item {number}" if is_list else start
            item = _row_of_turns(given) if _is_turns(given) else given
            if isinstance(item, CellError):
                rows.append(Row({}, place, str(item)))
            elif not isinstance(item, dict) and not is_blank(item):
                rows.append(Row({}, place, 'a problem must be an object such as {"question": …}.'))
            elif isinstance(item, dict) and not all(map(is_blank, item.values())):
                rows.append(Row(item, place, has_escapes and _escape_fault(json.dumps(item))))
    return Table(name, rows, is_one_split=split)


def _is_turns(value: Any) -> bool:
    """Return whether a value is one problem's chat, and not a list of problems that have a column named `role`."""
    return is_chat(value) and value[0].keys() in ({"role", "content"}, {"from", "value"})


def _row_of_turns(turns: list[Any]) -> dict[str, Any]:
    """Return the row for a bare chat. In Open-Reasoner-Zero's files, its last turn holds just the gold answer."""
    if not isinstance(last := turns[-1], dict) or "ground_truth" not in last:
        return {"messages": turns}
    gold = last["ground_truth"]
    has_text = "value" in last or "content" in last
    return {
        "messages": turns if has_text else turns[:-1],
        "ground_truth": gold.get("value", gold) if isinstance(gold, dict) else gold,
    }


def _escape_fault(text: str) -> str:
    """Return the fault of JSON text with an escape that cannot have been meant, or ""."""
    if escape := _LATEX_AS_ESCAPE.search(text):
        return f"JSON reads {escape[0][:2]} in {escape[0]} as a control character. Double the backslash."
    return f"{half[0]} is half of a character. Remove it." if (half := LONE_SURROGATE.search(text)) else ""


def _values(text: str, name: str) -> list[tuple[str, Any]]:
    """Return each top-level value with the place where it starts. A damaged line of JSONL gives a `CellError`."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique_dict, parse_float=JsonNumber, parse_constant=_CONSTANTS.get)
    values: list[tuple[str, Any]] = []
    line, start, end, by_line = 1, 0, 0, False
    while match := _NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, match.start()), match.start()
        try:
            # An error counts the lines before it, so many errors in the whole text would take quadratic time.
            source, offset = (_line_at(text, start), start) if by_line else (text, 0)
            value, end = decoder.raw_decode(source, start - offset)
            end += offset
        except (CellError, ValueError, RecursionError) as error:
            fix = "Double each backslash" if "escape" in str(error) else "Correct it, or save the file again"
            cause = error.msg if by_line and isinstance(error, json.JSONDecodeError) else first_line(error)
            value = error if isinstance(error, CellError) else CellError(f"this is not valid JSON ({cause}). {fix}.")
            end = start + len(_line_at(text, start))
            if not (by_line := by_line or bool(_NEXT_OBJECT.match(text, end) and (values or text[start] == "{"))):
                raise AblateError(f"{name}, line {line}: {value}") from None
        values.append((f"{name}, line {line}", value))
    return [(name, values[0][1])] if len(values) == 1 and isinstance(values[0][1], list) else values


def _line_at(text: str, start: int) -> str:
    return text[start : end if (end := text.find("\n", start)) >= 0 else len(text)]


def _unwrapped(values: list[tuple[str, Any]], name: str, settings: ReadSettings) -> tuple[list[tuple[str, Any]], bool]:
    """Return the problems inside a file that is one object, or else the values, and whether a split was chosen."""
    if len(values) == 1 and isinstance(top := values[0][1], dict):
        lists = [key for key, value in top.items() if isinstance(value, list) and not is_chat(value)]
        lists = [key for key in lists if any(isinstance(item, dict) or _is_turns(item) for item in top[key])]
        lists = [key for key in lists if folded(key) not in _SHARED_KEYS]
        # {"problems": [{…}]} wraps the problems, while {"problem": …} is one.
        own = {key: top[key] for key in top if key not in lists or folded(key) not in ("problems", "questions")}
        wanted = [settings.file.question_column] if settings.file.question_column else QUESTIONS + FALLBACK_QUESTIONS
        if not (lists or settings.file.question_column):
            wanted = [*wanted, *INSTRUCTIONS, *INPUTS]
        if Table(name, [Row(own, name)]).find(*wanted):
            values = [(name, rows)] if (rows := _rows_of_columns(top)) else values
        elif lists:
            split = settings.choose_split(name, lists)
            shared = {key: top[key] for key in top if folded(key) in _SHARED_KEYS}
            items = [shared | item if isinstance(item, dict) and item else item for item in top[split]]
            return [(f"{name}, list {split!r}", items)], settings.is_own_split(split)
        elif _is_pandas_split(top):
            values = [(name, [dict(zip(top["columns"], cells, strict=True)) for cells in top["data"]])]
        elif all(isinstance(value, dict) for value in top.values()):
            values = [(f"{name}, key {key!r}", value) for key, value in top.items()]
    return values, False


def _unique_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        raise CellError(f"the key {max(keys, key=keys.count)!r} appears twice in {str(fields)[:80]}. Remove one.")
    return fields


def _rows_of_columns(top: dict[str, Any]) -> list[dict[str, Any]] | None:
    """Return the rows of a table that has a list for each column, or pandas' object by row label."""
    columns = list(top.values())
    if all(isinstance(column, dict) and list(column) == list(columns[0]) for column in columns):
        columns = [list(column.values()) for column in columns]
    if any(not isinstance(column, list) or len(column) != len(columns[0]) or is_chat(column) for column in columns):
        return None
    return [dict(zip(top, cells, strict=True)) for cells in zip(*columns, strict=True)]


def _is_pandas_split(top: dict[str, Any]) -> bool:
    names, rows = top.get("columns"), top.get("data")
    if not (isinstance(names, list) and isinstance(rows, list) and all(isinstance(name, str) for name in names)):
        return False
    return all(isinstance(cells, list) and len(cells) == len(set(names)) == len(names) for cells in rows)
