"""Read a user's own problems. A source of any format first becomes a `Table`, whose rows then become problems."""

import os
import re
from contextlib import suppress
from pathlib import Path

from ablate.config.schema import FileConfig
from ablate.system.errors import AblateError
from ablate.tasks.problems import Message, Problem, kind_of
from ablate.tasks.readers.columns import find_columns
from ablate.tasks.readers.files import FORMATS, extension, read_file
from ablate.tasks.readers.generated import generator_at, read_generated
from ablate.tasks.readers.options import gold_letters, read_options
from ablate.tasks.readers.rows import read_questions, read_solutions, refuse_ambiguous_numbers
from ablate.tasks.readers.table import Column, ReadSettings, Table, check_size
from ablate.tasks.readers.values import CellError, json_of, text_of

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_EXTENSIONS = (*FORMATS, ".xls", ".ods", ".arrow", ".zip", ".zst", ".py")


def read_problems(file: FileConfig, section: str, *, needs_gold: bool = True) -> tuple[Problem, ...]:
    """Return the problems of a file, a folder, a function or a data set on the Hub.

    `section` is where the config has `file`, such as `data`. Without `needs_gold`, answers may be absent.
    """
    settings = ReadSettings(file, section, needs_gold)
    table = _read_table(settings)
    if not table.rows:
        raise AblateError(f"{table.name} has no problems in it.")
    check_size(table.name, rows=len(table.rows))
    columns = find_columns(table, settings)
    questions = read_questions(table, columns, settings)
    solutions = read_solutions(table, columns, [question.reply for question in questions], settings)
    golds = [solution.gold for solution in solutions]
    options = read_options(table, columns, golds)
    gold_column = (columns.answers + columns.solutions + columns.questions)[0]
    letters = gold_letters(table, gold_column, golds, options)
    if needs_gold:
        refuse_ambiguous_numbers(table, gold_column, {n: gold for n, gold in enumerate(golds) if not options[n]})

    others = [name for name in table.names if Column((name,)) not in columns.questions]
    problems = []
    for index, id in enumerate(_ids(table)):
        (question, chat, _), (gold, reasoning) = questions[index], solutions[index]
        if choices := options[index]:
            question, gold = choices.added_to(question), letters.get(index, "")
            chat = (*chat[:-1], Message("user", question)) if chat else ()
        kind = "choice" if choices else kind_of(gold, question)
        cells = {name: json_of(table.rows[index].cells.get(name)) for name in others}
        problems.append(Problem(id, question, gold, reasoning, kind, chat, cells))
    return tuple(problems)


def _read_table(settings: ReadSettings) -> Table:
    if not (name := settings.file.path):
        raise AblateError(f"Set {settings.key('path')} to a file, a folder or a data set on the Hub.")
    if code := generator_at(name, settings.key("path")):
        return read_generated(code, name, settings)
    # Unlike Path's methods, these do not raise on an unknown ~user or a folder that may not be listed.
    path = Path(os.path.expanduser(name))  # noqa: PTH111
    exists = os.path.exists(path)  # noqa: PTH110
    if exists and not path.is_dir():
        return read_file(path, name, settings)
    is_hub_name = _HUB_NAME.fullmatch(name) and extension(name) not in _FILE_EXTENSIONS and not path.parent.is_dir()
    if not (exists or is_hub_name or name.startswith("hf://")):
        raise AblateError(
            f"{name} does not exist (looked for {path.absolute()}). Correct {settings.key('path')}. "
            "A data set on the Hub is written owner/name."
        )
    from ablate.tasks.readers.data_sets import read_data_set  # datasets is slow to import

    # The path is absolute, or load_dataset would take a folder named `json` for its loader of that name.
    return read_data_set(str(path.absolute()) if exists else name, name, settings)


def _ids(table: Table) -> list[str]:
    """Return the `id` column if it is filled and unique, and otherwise the rows' positions."""
    for column in table.find("id"):
        with suppress(CellError):
            ids = [text_of(row.get(column)) for row in table.rows]
            if all(ids) and len(set(ids)) == len(ids):
                return ids
    return [str(position) for position in range(len(table.rows))]
