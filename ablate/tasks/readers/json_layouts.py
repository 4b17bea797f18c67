"""The problems in JSON or JSONL: objects in a series, a list, a wrapper or splits, or a table by columns."""

from typing import Any

from ablate.system.errors import AblateError
from ablate.tasks.readers.chat import is_chat
from ablate.tasks.readers.columns import OTHER_QUESTIONS, QUESTIONS, find, folded
from ablate.tasks.readers.json_text import Document, Object
from ablate.tasks.readers.table import Request, Table, check_size
from ablate.tasks.readers.values import is_blank


def read_json(text: str, name: str, request: Request) -> Table:
    document = Document(text, name)
    items = _items(document.values, name, request)
    check_size(name, rows=len(items))
    rows = []
    for number, item in enumerate(items, 1):
        if isinstance(item, dict):
            if not all(map(is_blank, item.values())):
                rows.append(item)
        elif not is_blank(item):
            raise AblateError(f'{name}, item {number}: a problem must be an object such as {{"question": …}}.')
    return Table(name, rows, lambda index, _: document.place(rows[index]) or f"{name}, problem {index + 1}")


def _items(values: list[Any], name: str, request: Request) -> list[Any]:
    if len(values) == 1 and isinstance(top := values[0], dict):
        chosen = request.file.question_column
        lists = [key for key, value in top.items() if _holds_objects(value)]
        # {"problems": [{…}]} wraps the problems, while {"problem": …} is one.
        keys = [key for key in top if key not in lists or folded(key) not in ("problems", "questions")]
        if find([chosen] if chosen else QUESTIONS + OTHER_QUESTIONS, keys, [top]):
            values = _rows_of_columns(top) or values
        elif lists:
            return list(top[request.choose_split(name, lists)])
        elif _is_pandas_split(top):
            values = [dict(zip(top["columns"], cells, strict=True)) for cells in top["data"]]
        elif all(isinstance(value, dict) for value in top.values()):
            values = list(top.values())
    request.refuse_unused(name, "split")
    return [item for value in values for item in (value if isinstance(value, list) else [value])]


def _holds_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value) and not is_chat(value)


def _rows_of_columns(top: Object) -> list[Object] | None:
    """From a list for each column, or from pandas' default: for each column an object by row label."""
    columns = list(top.values())
    if all(isinstance(column, dict) and list(column) == list(columns[0]) for column in columns):
        columns = [list(column.values()) for column in columns]
    if any(not isinstance(column, list) or len(column) != len(columns[0]) or is_chat(column) for column in columns):
        return None
    return [dict(zip(top, cells, strict=True)) for cells in zip(*columns, strict=True)]


def _is_pandas_split(top: Object) -> bool:
    names, rows = top.get("columns"), top.get("data")
    if not (isinstance(names, list) and isinstance(rows, list) and all(isinstance(name, str) for name in names)):
        return False
    return all(isinstance(cells, list) and len(cells) == len(set(names)) == len(names) for cells in rows)
