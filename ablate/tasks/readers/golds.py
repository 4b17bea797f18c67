"""Each row's gold answer and reasoning, from whichever columns it has."""

from collections.abc import Sequence
from typing import Any

from ablate.system.errors import AblateError
from ablate.tasks.readers.answers import (
    Worked,
    from_answer,
    from_solution,
    has_decimal_point,
    refuse_decimal_comma,
    refuse_spreadsheet_notation,
)
from ablate.tasks.readers.cells import read_cells, read_rows, refuse_disagreement
from ablate.tasks.readers.chat import is_chat, messages_of
from ablate.tasks.readers.columns import Column, Roles
from ablate.tasks.readers.questions import Prompt
from ablate.tasks.readers.table import Request, Table, listed
from ablate.tasks.readers.values import text_of


def golds_of(
    table: Table, names: Sequence[str], roles: Roles, prompts: Sequence[Prompt], request: Request
) -> list[Worked]:
    def answers_in(column: Column) -> list[Worked]:
        classes = table.labels.get(str(column), ())
        return read_cells(table, column, lambda value: from_answer(_answer_text(value, classes, request.needs_gold)))

    if request.needs_gold and not (roles.answers or roles.solutions or any(prompt.reply for prompt in prompts)):
        raise AblateError(
            f"{table.name} has no column named answer, gold or solution. "
            f"Set {request.key('answer_column')} to one of: {listed(names)}."
        )
    answers = [answers_in(column) for column in roles.answers]
    refuse_disagreement(
        table, roles.answers, [[gold for gold, _ in read] for read in answers], request.key("answer_column")
    )
    solutions = [read_cells(table, column, _solution_text) for column in roles.solutions]
    results = []
    for index, prompt in enumerate(prompts):
        solution = next((read[index] for read in solutions if read[index]), prompt.reply)
        gold, reasoning = from_solution(solution)
        if answers:
            gold = max(read[index].gold for read in answers)
            # Beside an answer, a short solution is working unless it only repeats that answer.
            if not reasoning and from_answer(solution).gold != gold:
                reasoning = solution
            reasoning = reasoning or max(read[index].reasoning for read in answers)
        if request.needs_gold and not gold:
            place = table.place(index, roles.gold.path[0])
            if any(read[index].reasoning for read in answers) or (solution and not answers):
                raise AblateError(
                    f"{place}: the solution has no \\boxed{{}} and does not end in #### and an answer. Mark its "
                    f"answer, or set {request.key('answer_column')} to a column of bare answers."
                )
            raise AblateError(f"{place}: the answer is empty. Fill it in, or remove the row.")
        results.append(Worked(gold, reasoning))
    return results


def refuse_unclear_numbers(table: Table, roles: Roles, golds: Sequence[str]) -> None:
    if table.is_spreadsheet:
        read_rows(table, roles.gold, lambda index: refuse_spreadsheet_notation(golds[index]))
    # A program that writes 0.5 in one row does not mean a decimal by 3,5 in another. A person might.
    if table.is_spreadsheet or not any(map(has_decimal_point, golds)):
        read_rows(table, roles.gold, lambda index: refuse_decimal_comma(golds[index], table))


def _answer_text(value: Any, classes: Sequence[str], needs_gold: bool) -> str:
    if classes and isinstance(value, int):
        return classes[value] if 0 <= value < len(classes) else ""
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    # The user's own verifier gets a structured answer whole, among the columns.
    return "" if isinstance(value, list | dict) and not needs_gold else text_of(value)


def _solution_text(value: Any) -> str:
    if isinstance(value, list) and not is_chat(value):
        value = value[0] if value else None  # the first of several solutions
    if isinstance(value, dict | list) and not is_chat(value):
        return ""
    return chat[-1].content if (chat := messages_of(value)) else text_of(value)
