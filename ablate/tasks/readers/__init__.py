"""Read a user's own problems. A source of any format first becomes a `Table`, whose rows then become problems."""

import os
import re
from dataclasses import replace
from pathlib import Path

from ablate.config.schema import FileConfig
from ablate.system.errors import AblateError
from ablate.tasks.problems import Problem
from ablate.tasks.readers.files import FORMATS, extension, read_file
from ablate.tasks.readers.generated import generator_at, read_generated
from ablate.tasks.readers.rows import Reading, read_rows
from ablate.tasks.readers.splits import rows_of_split
from ablate.tasks.readers.table import ReadSettings, Table, check_size
from ablate.tasks.readers.whole_chats import read_whole_chats

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_FILE_EXTENSIONS = (*FORMATS, ".xls", ".ods", ".arrow", ".zip", ".zst", ".py")


def read_problems(file: FileConfig, section: str, *, needs_gold: bool = True) -> tuple[Problem, ...]:
    """Return the problems of a file, a folder, a function or a data set on the Hub.

    `section` is where the config has `file`, such as `data`. Without `needs_gold`, answers may be absent.
    """
    return read_source(ReadSettings(file, section, needs_gold)).problems


def read_source(settings: ReadSettings) -> Reading:
    """Return the problems, with the names of the columns that are ignored."""
    if settings.file.bad_rows not in ("refuse", "skip"):
        raise AblateError(f"{settings.key('bad_rows')}={settings.file.bad_rows} is not allowed. Give refuse or skip.")
    try:
        table = replace(_read_table(settings), ignored=settings.file.ignore_columns)
        if not table.rows:
            raise AblateError(f"{table.name} has no problems in it.")
        check_size(table.name, rows=len(table.rows))
        read = read_whole_chats if settings.has_whole_chats else read_rows
        return read(rows_of_split(table, settings), settings)
    except MemoryError:
        raise AblateError(f"{settings.file.path} does not fit in memory. Save a part of it.") from None
    except RecursionError:
        raise AblateError(f"{settings.file.path} has a value that is nested too deeply. Flatten it.") from None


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
