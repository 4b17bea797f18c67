"""The header of a sheet of cells, which may stand below a title."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from ablate.system.errors import AblateError
from ablate.tasks.readers.columns import ANSWERS, OTHER_QUESTIONS, QUESTIONS, SOLUTIONS, folded
from ablate.tasks.readers.table import Request, Row, quoted

SEARCHED_ROWS = 50

Cells = Sequence[Any]  # None where a cell is empty


def find_header(rows: Sequence[Cells], request: Request) -> tuple[int, int]:
    """The header's index, and how many of the question, the answer and the solution it names: 0 for a mere guess."""
    file = request.file
    roles = [
        {folded(part) for name in ([chosen] if chosen else usual) for part in (name, name.partition(".")[0])}
        for chosen, usual in [
            (file.question_column, QUESTIONS + OTHER_QUESTIONS),
            (file.answer_column, ANSWERS),
            (file.solution_column, SOLUTIONS),
        ]
    ]
    candidates = []
    widest_above = 0
    for index, cells in enumerate(rows[:SEARCHED_ROWS]):
        names = {folded(cell) for cell in cells if isinstance(cell, str)}
        named = sum(not role.isdisjoint(names) for role in roles)
        width = sum(cell is not None for cell in cells)
        # One known word below rows that are just as full is a value, as in a column of types, and not a header.
        if named == 1 and widest_above >= max(2, width):
            named = 0
        candidates.append((named, min(width, 2), -index))
        widest_above = max(widest_above, width)
    named, _, negated_index = max(candidates)
    return -negated_index, named


def column_names(header: Cells, place: str) -> dict[str, int]:
    """Each name's position. Columns without a name, such as the index that pandas writes, are left out."""
    names = [(str(getattr(cell, "value", cell)), position) for position, cell in enumerate(header) if cell is not None]
    for name, count in Counter(name for name, _ in names).items():
        if count > 1:
            raise AblateError(f"{place}: {count} columns are named {quoted(name)}. Rename or remove all but one.")
    return dict(names)


def row_of(cells: Cells, names: dict[str, int]) -> Row:
    return {name: cells[position] if position < len(cells) else None for name, position in names.items()}


def filled_width(cells: Cells) -> int:
    width = len(cells)
    while width and cells[width - 1] is None:
        width -= 1
    return width
