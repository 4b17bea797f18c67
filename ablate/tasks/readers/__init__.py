"""Users' own problems. A source of any format becomes a `Table`, whose rows become problems in one place."""

from ablate.config.schema import FileConfig
from ablate.tasks.problems import Problem
from ablate.tasks.readers.rows import problems_of
from ablate.tasks.readers.sources import read_table
from ablate.tasks.readers.table import Request


def read_problems(file: FileConfig, section: str, *, needs_gold: bool = True) -> tuple[Problem, ...]:
    """`section` is where the config has `file`, such as `data`. Without `needs_gold`, answers may be absent."""
    request = Request(file, section, needs_gold)
    return problems_of(read_table(request), request)
