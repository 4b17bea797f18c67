"""Which columns hold the question, the answer and the solution."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ablate.system.errors import AblateError
from ablate.tasks.readers.table import Request, Row, Table, listed
from ablate.tasks.readers.values import is_blank, unpacked

QUESTIONS = ("prompt", "question", "problem", "questions", "problems")
# Beside one of the above these tend to be a second rendering of it, so they count only alone.
OTHER_QUESTIONS = ("messages", "query")
ANSWERS = (
    *("answer", "answers", "gold", "ground_truth", "reward_model.ground_truth"),
    *("final_answer", "gold_answer", "correct_answer", "expected_answer", "answer_key"),
)
SOLUTIONS = ("solution", "solutions", "completion", "response", "reasoning", "rationale")
# A problem that is asked without these cannot be solved.
_PARTS_OF_THE_QUESTION = ("context", "passage", "body", "image", "images")


@dataclass(frozen=True)
class Column:
    path: tuple[str, ...]  # more than one name for a nested field

    def __str__(self) -> str:
        return ".".join(self.path)

    def of(self, row: Row) -> Any:
        value = row.get(self.path[0])
        for name in self.path[1:]:
            fields = unpacked(value)
            value = fields.get(name) if isinstance(fields, dict) else None
        return value


@dataclass(frozen=True)
class Roles:
    questions: list[Column]  # where there are several, they have to agree in every row
    answers: list[Column]
    solutions: list[Column]  # the first that is filled counts

    @property
    def gold(self) -> Column:
        """The column to point at when an answer is at fault."""
        return (self.answers + self.solutions + self.questions)[0]


def folded(name: str) -> str:
    """The same for `Final Answer:`, `final_answer` and `finalAnswer`."""
    return re.sub(r"[\s_\-:*\u200b\ufeff]", "", name).casefold()


def names_in(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(name for row in rows for name in row))


def find(wanted: Sequence[str], names: Sequence[str], rows: Sequence[Row]) -> list[Column]:
    """The columns and nested fields that have one of the `wanted` names."""
    found = []
    for target in wanted:
        for name in names:
            if folded(name) == folded(target):
                found.append(Column((name,)))
            elif folded(target).startswith(f"{folded(name)}."):
                nested = [fields for row in rows if isinstance(fields := unpacked(row.get(name)), dict)]
                rest = target.split(".", name.count(".") + 1)[-1]
                found += [Column((name, *column.path)) for column in find([rest], names_in(nested), nested)]
    return found


def roles_of(table: Table, names: Sequence[str], request: Request) -> Roles:
    def columns(setting: str, usual: Sequence[str]) -> list[Column]:
        if (chosen := getattr(request.file, setting)) is None:
            return [column for column in find(usual, names, table.rows) if str(column) not in taken]
        if found := find([chosen], names, table.rows):
            return [column for column in found if str(column) == chosen] or found
        raise AblateError(f"{table.name} has no column {chosen!r}. Set {request.key(setting)} {among}")

    file, among = request.file, f"to one of: {listed(names)}."
    chosen = [name for name in (file.question_column, file.answer_column, file.solution_column) if name]
    taken = {str(column) for column in find(chosen, names, table.rows)}
    questions = columns("question_column", QUESTIONS) or columns("question_column", OTHER_QUESTIONS)
    if not questions:
        raise AblateError(
            f"{table.name} has no column named question, problem or prompt. "
            f"Add a header if it has none, or set {request.key('question_column')} {among}"
        )
    for part in find(_PARTS_OF_THE_QUESTION, names, table.rows) if file.question_column is None else []:
        if str(part) not in taken and not all(is_blank(part.of(row)) for row in table.rows):
            raise AblateError(
                f"{table.name}: the model would not see the column {str(part)!r}. Put its text into the question, or "
                f"set {request.key('question_column')}={questions[0]} if the question is whole without it."
            )
    return Roles(questions, columns("answer_column", ANSWERS), columns("solution_column", SOLUTIONS))
