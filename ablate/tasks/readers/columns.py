"""Find a spreadsheet's header, and the columns that hold the question, the answer and the solution."""

from collections import Counter
from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from typing import Any, NamedTuple

from ablate.system.errors import AblateError
from ablate.tasks.readers.prompt_columns import INPUTS, INSTRUCTIONS, PromptColumns
from ablate.tasks.readers.table import Column, ReadSettings, Row, Table, folded
from ablate.tasks.readers.values import json_of, listed, quoted

SEARCHED_ROWS = 50  # the header may stand below a title
QUESTIONS = ("prompt", "question", "problem", "questions", "problems")
# These count only if none of the above exists. Beside one, they tend to be the same question in another form.
FALLBACK_QUESTIONS = ("messages", "query", "conversations")
ALTERNATIVES = "accepted_answers"  # a list in a column of any other name may also be the parts of one answer
ANSWERS = (
    *("answer", "answers", "gold", "ground_truth", "reward_model.ground_truth"),
    *("final_answer", "gold_answer", "correct_answer", "expected_answer", "answer_key"),
)
SOLUTIONS = ("solution", "solutions", "completion", "response", "reasoning", "rationale")
_TARGETS = ("target", "targets", "ideal")
_OUTPUTS = ("output", "outputs")


class Record(NamedTuple):
    """A row of cells by position, before the header is known."""

    place: str
    cells: Sequence[Any]  # None where a cell is empty


@dataclass(frozen=True)
class ProblemColumns:
    """The columns that a problem is made from."""

    questions: list[Column]  # several must agree in every row, and so must several answers
    answers: list[Column]
    solutions: list[Column]  # the first that is filled counts
    instructions: list[Column]  # their text precedes the question
    inputs: list[Column]  # their text follows it
    systems: list[Column]  # the system message, on which several must agree

    def all(self) -> list[Column]:
        return [*self.questions, *self.answers, *self.solutions, *self.instructions, *self.inputs, *self.systems]


def find_columns(table: Table, settings: ReadSettings) -> ProblemColumns:
    """Return the columns that the settings name, or else those that have the usual names."""

    def columns(setting: str, *tiers: Sequence[str]) -> list[Column]:
        """Return the columns that the setting names, or else the free ones of the first tier that has any."""
        if (chosen := getattr(settings.file, setting)) is None:
            free = ([column for column in table.find(*tier) if column not in taken] for tier in tiers)
            return next(filter(None, free), [])
        if found := table.find(chosen):
            return [column for column in found if str(column) == chosen] or found
        raise AblateError(f"{table.name} has no column {chosen!r}. Set {settings.key(setting)} to one of: {names}.")

    file, names = settings.file, listed(table.names)
    named = file.question_column, file.answer_column, file.solution_column, file.input_column
    taken = set(table.find(*filter(None, named)))
    questions = columns("question_column", QUESTIONS, FALLBACK_QUESTIONS, INSTRUCTIONS, INPUTS)
    if not questions:
        raise AblateError(
            f"{table.name} has no column named question, problem or prompt. "
            f"Add a header if it has none, or set {settings.key('question_column')} to one of: {names}."
        )
    answers, solutions = columns("answer_column", ANSWERS, [ALTERNATIVES]), columns("solution_column", SOLUTIONS)
    # Beside any other question, `output` may be what some model wrote, and `target` is Countdown's number.
    is_instruction = questions[0] in table.find(*INSTRUCTIONS, *INPUTS)
    if is_instruction:
        answers = answers or columns("answer_column", _TARGETS)
    if is_instruction or (settings.needs_gold and not answers):
        solutions = solutions or columns("solution_column", _OUTPUTS)

    others = PromptColumns(table, questions, {*taken, *questions, *answers, *solutions}, settings)
    others.refuse_tools()
    # To name the one column that would be found anyway is to say that the question needs no context. Whether its
    # instruction and input still belong to it is then unclear.
    if file.question_column is not None and questions == table.find(*QUESTIONS):
        others.refuse_parts()
    else:
        others.refuse_media()
        others.refuse_contexts()
    return ProblemColumns(
        questions=questions,
        answers=answers,
        solutions=solutions,
        instructions=others.parts(INSTRUCTIONS),
        inputs=others.parts(INPUTS) + columns("input_column"),
        systems=others.systems(),
    )


def table_below_header(records: Sequence[Record], name: str, settings: ReadSettings, delimiter: str = "") -> Table:
    """Return the rows below the header of a CSV file, which has a `delimiter`, or of a workbook's sheet."""
    if not records:
        raise AblateError(f"{name} is empty.")
    start, known = find_header(records, header_roles(settings))
    header = records[start]
    positions = column_positions(header)
    body = [record for record in records[start + 1 :] if record.cells != header.cells]  # concatenation repeats it
    # Without a known column, the missing header is the cause to report.
    faults = _shifts(header, body, delimiter) if known else [""] * len(body)
    rows = [
        Row({key: cells[n] if n < len(cells) else None for key, n in positions}, place, fault)
        for (place, cells), fault in zip(body, faults, strict=True)
    ]
    return Table(name, rows, is_spreadsheet=True, has_semicolons=delimiter == ";")


def _shifts(header: Record, body: list[Record], delimiter: str) -> Iterator[str]:
    """Yield each row's fault, or "": a value to the right of the header, or in CSV too many or too few cells."""
    named = filled_width(header.cells)
    # Some programs end the header, or every row, with a delimiter. In a single row, an extra one means shifted cells.
    lengths = {len(cells) for _, cells in body}
    expected = max(named, min(lengths)) if len(lengths) == 1 else len(header.cells)
    for _, cells in body:
        if any(cells[named:]) or (delimiter and len(cells) != expected):
            fix = "Add the missing cells, and put quotes around cells of several lines"
            if not delimiter:
                fix = "The row may be shifted: name its last cell's column, or clear that cell"
            elif len(cells) > named:
                fix = f"Put quotes around cells that contain {delimiter!r}, and name every column"
            yield f"the header has {named} cells and this row {len(cells)}. {fix}."
        else:
            yield ""


def header_roles(settings: ReadSettings) -> list[set[str]]:
    """Return the folded names by which a header may call the question, the answer and the solution."""
    return [
        {folded(part) for name in ([chosen] if chosen else usual) for part in (name, name.partition(".")[0])}
        for chosen, usual in [
            (settings.file.question_column, QUESTIONS + FALLBACK_QUESTIONS),
            (settings.file.answer_column, (*ANSWERS, ALTERNATIVES)),
            (settings.file.solution_column, SOLUTIONS),
        ]
    ]


def find_header(records: Sequence[Record], roles: Sequence[Set[str]]) -> tuple[int, int]:
    """Return the header's index, and for how many of the `roles` it has a name."""
    scores, widest_above = [], 0
    for _, cells in records[:SEARCHED_ROWS]:
        names = {folded(cell) for cell in cells if isinstance(cell, str)}
        known = sum(not role.isdisjoint(names) for role in roles)
        # Alone, "Instructions" or "Input" is as likely to head a note.
        if known < 2 and not names.isdisjoint(INSTRUCTIONS + INPUTS):
            known = 2 if any(not names.isdisjoint(role) for role in (*roles[1:], _TARGETS, _OUTPUTS)) else known
        width = sum(cell is not None for cell in cells)
        # One known word below rows that are just as full is a value, as in a column of types, and not a header.
        scores.append((0 if known == 1 and widest_above >= max(2, width) else known, min(width, 2)))
        widest_above = max(widest_above, width)
    return scores.index(max(scores)), max(scores)[0]


def column_positions(header: Record) -> list[tuple[str, int]]:
    """Return each name with its position. Columns without a name, such as pandas' index, are left out."""
    positions = [(str(json_of(cell)), position) for position, cell in enumerate(header.cells) if cell is not None]
    for name, count in Counter(name for name, _ in positions).items():
        if count > 1:
            raise AblateError(f"{header.place}: {count} columns are named {quoted(name)}. Rename all but one.")
    return positions


def filled_width(cells: Sequence[Any]) -> int:
    """Return the number of cells up to the last that is not empty."""
    return max((width for width, cell in enumerate(cells, 1) if cell is not None), default=0)
