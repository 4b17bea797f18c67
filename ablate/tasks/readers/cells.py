"""Reading down a column, so that a complaint about a cell names its place."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from ablate.system.errors import AblateError
from ablate.tasks.readers.columns import Column
from ablate.tasks.readers.table import CellError, Table, quoted

T = TypeVar("T")


def read_rows(table: Table, column: Column, read: Callable[[int], T]) -> list[T]:
    """`read` for the index of every row, with the place added to its complaint."""
    results = []
    for index in range(len(table.rows)):
        try:
            results.append(read(index))
        except CellError as error:
            raise AblateError(f"{table.place(index, column.path[0])}, column {str(column)!r}: {error}") from None
    return results


def read_cells(table: Table, column: Column, read: Callable[[Any], T]) -> list[T]:
    return read_rows(table, column, lambda index: read(column.of(table.rows[index])))


def refuse_disagreement(table: Table, columns: Sequence[Column], read: Sequence[Sequence[str]], key: str) -> None:
    """`read` has the texts of each column. An empty one agrees with any."""
    for index, texts in enumerate(zip(*read, strict=True) if len(columns) > 1 else ()):
        if len(by_text := {text: column for column, text in zip(columns, texts, strict=True) if text}) > 1:
            (one, first), (two, second), *_ = by_text.items()
            raise AblateError(
                f"{table.place(index, first.path[0])}: the columns {str(first)!r} and {str(second)!r} disagree "
                f"({quoted(one)} and {quoted(two)}). Set {key} to the right one."
            )
