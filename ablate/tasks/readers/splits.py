"""Choose rows by a `split` column. No default takes training rows for a test, or held-out rows for training."""

import unicodedata
from dataclasses import replace

from ablate.system.errors import AblateError
from ablate.system.progress import warn
from ablate.tasks.readers.table import Column, ReadSettings, Table, use_of_split
from ablate.tasks.readers.values import is_blank, json_of, listed

EVERY_ROW = "all"
_NAMES = ("split", "data_split", "dataset_split", "split_name")
# These hold splits only if they have both training rows and held-out ones.
_POSSIBLE_NAMES = ("set", "subset", "partition", "fold", "usage", "extra_info.split", "metadata.split")


def rows_of_split(table: Table, settings: ReadSettings) -> Table:
    """Return the rows of the split that is asked for."""
    key, wanted = settings.key("split"), _plain(settings.split)
    is_named = settings.file.split is not None
    if wanted == EVERY_ROW:
        return table
    if (column := _split_column(table)) is None:
        if is_named and not table.is_one_split:
            raise AblateError(f"{table.name} has no splits, and no column named split. Remove {key}.")
        return table
    values = _values(table, column)
    splits = [value for value in dict.fromkeys(values) if value]
    if wanted not in splits:
        if table.is_one_split and all(use_of_split(split) in (None, use_of_split(wanted)) for split in splits):
            return table  # the source's own split has decided, and the column does not contradict it
        if table.is_one_split:
            raise AblateError(
                f"{table.name} has rows marked {listed(splits)} in its column {str(column)!r}, and none marked "
                f"{wanted!r}. Set {key} to another split, or {settings.ignoring([column])} to use these rows."
            )
        if is_named or not settings.may_take_only_split(splits):
            raise AblateError(
                f"{table.name} has no rows with {wanted!r} in its column {str(column)!r}. Set {key} to one of: "
                f"{listed(splits)}. {key}={EVERY_ROW} takes every row."
            )
        wanted = splits[0]
    # A row that could not be read may belong to any split.
    rows = [row for row, value in zip(table.rows, values, strict=True) if value == wanted or row.fault]
    if len(rows) < len(values) and (table.is_one_split or not is_named):
        warn(
            f"{table.name} has a column {str(column)!r}, so only its {len(rows):,} of {len(values):,} rows "
            f"with {wanted!r} are used. Set {key} to choose, or {settings.ignoring([column])} for every row."
        )
    return replace(table, rows=rows)


def _split_column(table: Table) -> Column | None:
    for column in table.find(*_NAMES):
        if any(_values(table, column)):
            return column
    for column in table.find(*_POSSIBLE_NAMES):
        if {"training", "testing"} <= set(map(use_of_split, set(_values(table, column)))):
            return column
    return None


def _values(table: Table, column: Column) -> list[str]:
    cells = (json_of(row.get(column)) for row in table.rows)
    return ["" if is_blank(cell) else _plain(str(cell)) for cell in cells]


def _plain(split: str) -> str:
    """Return a split's name without what differs when it is typed by hand: case, full-width letters and a period."""
    return unicodedata.normalize("NFKC", split).strip().removesuffix(".").casefold()
