"""Writing problem files, and reading them back."""

import csv
import io
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ablate.config.schema import FileConfig
from ablate.system.errors import AblateError
from ablate.tasks.readers import read_problems


def write(path, content):
    """Write bytes or text as they are, and a list of rows in the format of the path's extension."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, bytes | str):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
    elif path.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(content), path)
    elif path.suffix == ".json":
        write(path, json.dumps(content, indent=1))
    elif path.suffix == ".jsonl":
        write(path, "".join(json.dumps(row) + "\n" for row in content))
    elif path.suffix == ".xlsx":
        workbook(path, Sheet=_grid(content))
    else:
        text = io.StringIO()
        csv.writer(text, delimiter="," if path.suffix == ".csv" else "\t").writerows(_grid(content))
        write(path, text.getvalue())
    return path


def workbook(path, number_format=None, **sheets):
    """Write a workbook with these sheets. `number_format` applies to cell B2."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        if number_format:
            sheet["B2"].number_format = number_format
    book.save(path)
    return path


def read(path, section="data", needs_gold=True, **settings):
    return read_problems(FileConfig(path=str(path), **settings), section, needs_gold=needs_gold)


def pairs(path, *arguments, **settings):
    return [(problem.question, problem.gold) for problem in read(path, *arguments, **settings)]


def refusal(path, *arguments, **settings):
    with pytest.raises(AblateError) as caught:
        read(path, *arguments, **settings)
    return str(caught.value)


def _grid(rows):
    cells = [[json.dumps(cell) if isinstance(cell, list | dict) else cell for cell in row.values()] for row in rows]
    return [list(rows[0]), *cells]
