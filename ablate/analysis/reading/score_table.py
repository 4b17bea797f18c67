"""Read a CSV table of accuracies, such as the paper's own, as cells that have no stored answers."""

import csv
import io
import re
from collections.abc import Mapping
from pathlib import Path

from ablate.analysis import paper
from ablate.analysis.reading.cells import Cell, checked_entry
from ablate.system.errors import AblateError
from ablate.tasks.readers.csv_files import find_delimiter
from ablate.tasks.readers.text import decode

_LAYOUT = (
    "Give the output_dir of a sweep, or a CSV file whose first row names the columns model, objective, optionally "
    f"seed, and any of: {', '.join(paper.BENCHMARKS)}."
)


def read_score_table(file: Path) -> list[Cell]:
    text = decode(file.read_bytes(), None, str(file), "the encoding")
    delimiter = find_delimiter(text, roles=[{"model"}, {"objective"}])
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    try:
        numbered = [(reader.line_num, [field.strip() for field in row]) for row in reader]
    except csv.Error as error:
        raise AblateError(f"{file} is not a CSV file ({error}). {_LAYOUT}") from error
    rows = {line: fields for line, fields in numbered if any(fields)}
    names = [name.lower() for name in rows.pop(min(rows))] if rows else []
    if not rows or not {"model", "objective"} <= set(names) or set(names).isdisjoint(paper.BENCHMARKS):
        raise AblateError(f"{file} is not a table of accuracies. {_LAYOUT}")
    for name in filter(None, names):
        if name not in ("model", "objective", "seed", *paper.BENCHMARKS) or names.count(name) > 1:
            raise AblateError(f"{file}: the column {name[:40]} is unknown or appears twice. {_LAYOUT}")
    cells: dict[str, Cell] = {}
    for line, fields in rows.items():
        if len(fields) < len(names) - (not names[-1]) or any(fields[len(names) :]):
            raise AblateError(f"{file}, line {line} has {len(fields)} cells, and the header {len(names)}. Correct it.")
        cell = _cell(dict(zip(names, fields, strict=False)), f"{file}, line {line}")
        if cells.setdefault(cell.name, cell) is not cell:
            raise AblateError(f"{file}, line {line} repeats {cell.name}. Remove it, or add a column for the seed.")
    if all(entry["accuracy"] <= 0.01 for cell in cells.values() for entry in cell.evaluations):
        raise AblateError(f"{file} has no accuracy above 1. Give them in percent, such as 41.5.")
    return list(cells.values())


def _cell(row: Mapping[str, str], where: str) -> Cell:
    model, objective, seed = row["model"], row["objective"], row.get("seed", "0")
    if not (model and objective and seed.isdecimal()):
        raise AblateError(f"{where} needs a model, an objective and, if there is that column, a whole number as seed.")
    entries = []
    for benchmark, (_, size) in paper.BENCHMARKS.items():
        if text := row.get(benchmark):  # an empty cell was not measured
            number = re.fullmatch(r"(\d+(?:\.\d+(?:[eE][+-]?\d+)?|,\d\d?)?)\s*%?", text)
            if not number or (percent := float(number[1].replace(",", "."))) > 100:
                raise AblateError(f"{where}: {benchmark} is {text[:40]}. Give a percentage such as 41.5, or nothing.")
            entries.append(checked_entry({"benchmark": benchmark, "n": size, "accuracy": percent / 100}))
    return Cell(f"{model}-{objective}-s{int(seed)}", model, objective, int(seed), evaluations=tuple(entries))
