"""Read JSON and JSONL: objects in a series, in a list or in splits, and the layouts that pandas writes."""

import json
import re
from typing import Any

from ablate.system.errors import AblateError, first_line
from ablate.tasks.readers.columns import FALLBACK_QUESTIONS, QUESTIONS
from ablate.tasks.readers.rows import is_chat
from ablate.tasks.readers.table import ReadSettings, Row, Table, folded
from ablate.tasks.readers.values import LONE_SURROGATE, CellError, JsonNumber, is_blank

_CONSTANTS = {"NaN": None, "Infinity": JsonNumber("Infinity"), "-Infinity": JsonNumber("-Infinity")}
_NOT_SPACE = re.compile(r"\S")
# This is valid JSON, but does not say what was meant: \frac is a form feed and "rac".
_LATEX_AS_ESCAPE = re.compile(r"\\(?<!\\\\)(?:frac|boxed|binom|begin|beta|bar|times|text|theta|tan|right|neq)\b")


def read_json(text: str, name: str, settings: ReadSettings) -> Table:
    if re.match(r"\s*[^\s\[{]", text):
        raise AblateError(f"{name} does not begin with {{ or [. Remove what precedes the JSON, or name a table .csv.")
    values = _values(text, name)
    if escape := _LATEX_AS_ESCAPE.search(text) or LONE_SURROGATE.search(text):
        line = text.count("\n", 0, escape.start()) + 1
        cause = f"JSON reads {escape[0][:2]} in {escape[0]} as a control character. Double the backslash"
        if escape.re is LONE_SURROGATE:
            cause = f"{escape[0]} is half of a character. Remove it"
        raise AblateError(f"{name}, line {line}: {cause}.")
    rows = []
    for start, value in _unwrapped(values, name, settings):
        for number, item in enumerate(value if isinstance(value, list) else [value], 1):
            place = f"{start}, item {number}" if isinstance(value, list) else start
            if not isinstance(item, dict) and not is_blank(item):
                raise AblateError(f'{place}: a problem must be an object such as {{"question": …}}.')
            if isinstance(item, dict) and not all(map(is_blank, item.values())):
                rows.append(Row(item, place))
    return Table(name, rows)


def _values(text: str, name: str) -> list[tuple[str, Any]]:
    """Return each top-level value with the place where it starts. JSON has one such value, and JSONL many."""
    decoder = json.JSONDecoder(object_pairs_hook=_unique_dict, parse_float=JsonNumber, parse_constant=_CONSTANTS.get)
    values, line, start, end = [], 1, 0, 0
    while match := _NOT_SPACE.search(text, end):
        line, start = line + text.count("\n", start, match.start()), match.start()
        try:
            value, end = decoder.raw_decode(text, start)
        except CellError as error:
            raise AblateError(f"{name}, line {line}: {error}") from None
        except (ValueError, RecursionError) as error:
            fix = "Double each backslash" if "escape" in str(error) else "Correct it, or save the file again"
            raise AblateError(f"{name}, line {line}: this is not valid JSON ({first_line(error)}). {fix}.") from None
        values.append((f"{name}, line {line}", value))
    return [(name, values[0][1])] if len(values) == 1 and isinstance(values[0][1], list) else values


def _unwrapped(values: list[tuple[str, Any]], name: str, settings: ReadSettings) -> list[tuple[str, Any]]:
    """Return the problems, or lists of them, inside a file that is one object. Other values are returned unchanged."""
    if len(values) == 1 and isinstance(top := values[0][1], dict):
        lists = [key for key, value in top.items() if isinstance(value, list) and not is_chat(value)]
        lists = [key for key in lists if any(isinstance(item, dict) for item in top[key])]
        # {"problems": [{…}]} wraps the problems, while {"problem": …} is one.
        own = {key: top[key] for key in top if key not in lists or folded(key) not in ("problems", "questions")}
        wanted = [settings.file.question_column] if settings.file.question_column else QUESTIONS + FALLBACK_QUESTIONS
        if Table(name, [Row(own, name)]).find(*wanted):
            values = [(name, rows)] if (rows := _rows_of_columns(top)) else values
        elif lists:
            split = settings.choose_split(name, lists)
            return [(f"{name}, list {split!r}", top[split])]
        elif _is_pandas_split(top):
            values = [(name, [dict(zip(top["columns"], cells, strict=True)) for cells in top["data"]])]
        elif all(isinstance(value, dict) for value in top.values()):
            values = [(f"{name}, key {key!r}", value) for key, value in top.items()]
    settings.refuse_unused(name, "split")
    return values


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
