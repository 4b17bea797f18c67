"""Read the problems that a user's function returns, or that a variable of their file holds."""

import re
from collections.abc import Iterable, Mapping
from itertools import count, islice
from typing import Any

from ablate.plugins.code import UserCode, load_code
from ablate.plugins.guard import guarded
from ablate.system.errors import AblateError
from ablate.tasks.readers.table import MAX_ROWS, ReadSettings, Row, Table


def generator_at(path: str | None, key: str) -> UserCode | None:
    """Return the user's function or variable if `path` is file.py:name, and otherwise None."""
    return load_code(path, key, may_be_rows=True) if path and re.search(r"\.py:[^/\\]*$", path) else None


def read_generated(code: UserCode, name: str, settings: ReadSettings) -> Table:
    keywords = {"split": settings.split} if callable(code.function) and code.accepts("split") else {}
    settings.refuse_unused(name, "subset", "sheet")
    rows = _generate_rows(code, keywords)
    if repr(rows) != repr(_generate_rows(code, keywords)):
        raise AblateError(
            f"{name} returns other problems each time, so no run could be resumed or compared. "
            "Draw them from a generator with a fixed seed, such as random.Random(0)."
        )
    places = (f"{name}, problem {number}" for number in count(1))
    return Table(name, list(map(Row, rows, places)), is_one_split=bool(keywords))


def _generate_rows(code: UserCode, keywords: Mapping[str, str]) -> list[Any]:
    returned = code.run(**keywords) if callable(code.function) else code.function
    with guarded(f"Your function {code.name}"):
        rows = list(islice(returned, MAX_ROWS + 1)) if isinstance(returned, Iterable) else [None]
    if not all(isinstance(row, Mapping) and row and all(isinstance(key, str) for key in row) for row in rows):
        raise AblateError(
            f"Your function {code.name} returned {repr(returned)[:80]}. "
            'Return or yield dicts such as {"question": …, "answer": …}.'
        )
    return rows
