"""A table's rows as problems."""

from collections.abc import Sequence

from ablate.system.errors import AblateError
from ablate.tasks.problems import Message, Problem, kind_of
from ablate.tasks.readers.cells import read_cells, read_rows
from ablate.tasks.readers.columns import Column, Roles, find, names_in, roles_of
from ablate.tasks.readers.golds import golds_of, refuse_unclear_numbers
from ablate.tasks.readers.options import LISTS, Options, asked_with, letters_of, option_columns, options_of
from ablate.tasks.readers.questions import prompts_of
from ablate.tasks.readers.table import CellError, Request, Table, check_size
from ablate.tasks.readers.values import json_of, text_of


def problems_of(table: Table, request: Request) -> tuple[Problem, ...]:
    if not table.rows:
        raise AblateError(f"{table.name} has no problems in it.")
    check_size(table.name, rows=len(table.rows))
    names = names_in(table.rows)
    roles = roles_of(table, names, request)
    prompts = prompts_of(table, roles, request)
    worked = golds_of(table, names, roles, prompts, request)
    golds = [gold for gold, _ in worked]
    options = _options(table, names, roles, golds)
    letters = letters_of(
        {index: (gold, own) for index, (gold, own) in enumerate(zip(golds, options, strict=True)) if gold and own},
        table.labels.get(str(roles.gold), ()),
        lambda index: table.place(index, roles.gold.path[0]),
    )
    if request.needs_gold:
        refuse_unclear_numbers(table, roles, ["" if own else gold for gold, own in zip(golds, options, strict=True)])

    others = [name for name in names if Column((name,)) not in roles.questions]
    problems = []
    for index, id in enumerate(_ids(table, names)):
        (question, chat, _), (gold, reasoning), row = prompts[index], worked[index], table.rows[index]
        if own := options[index]:
            question, gold = asked_with(question, own), letters.get(index, "")
            chat = (*chat[:-1], Message("user", question)) if chat else ()
        kind = "choice" if own else kind_of(gold, question)
        columns = {name: json_of(row.get(name)) for name in others}
        problems.append(Problem(id, question, gold, reasoning, kind, chat, columns))
    return tuple(problems)


def _options(table: Table, names: Sequence[str], roles: Roles, golds: Sequence[str]) -> list[Options | None]:
    free = [name for name in names if Column((name,)) not in roles.questions + roles.answers + roles.solutions]
    lists, columns = find(LISTS, free, table.rows), option_columns(free, golds)
    if len(rivals := [*map(str, lists), *columns[:1]]) > 1:
        raise AblateError(f"{table.name} has options in both {rivals[0]!r} and {rivals[1]!r}. Rename one of them.")
    if lists:
        return read_cells(table, lists[0], options_of)
    if not columns:
        return [None] * len(table.rows)
    texts = [read_cells(table, Column((name,)), text_of) for name in columns]
    return read_rows(table, Column((columns[0],)), lambda index: options_of([column[index] for column in texts]))


def _ids(table: Table, names: Sequence[str]) -> list[str]:
    for column in find(["id"], names, table.rows):
        try:
            ids = [text_of(column.of(row)) for row in table.rows]
        except CellError:
            continue
        if all(ids) and len(set(ids)) == len(ids):
            return ids
    return [str(position) for position in range(len(table.rows))]
