"""Choose rows by a `split` column. No default takes training rows for a test, or held-out rows for training."""

import re
import unicodedata
from dataclasses import replace

from ablate.system.errors import AblateError
from ablate.system.progress import warn
from ablate.tasks.readers.table import Column, ReadSettings, Table, folded, use_of_split
from ablate.tasks.readers.values import is_blank, json_of, listed

EVERY_ROW = "all"
_NAMES = ("split", "data_split", "dataset_split", "split_name")
_LIKELY_NAMES = ("set", "subset", "partition", "fold", "usage")
_NESTED_NAMES = ("extra_info.split", "metadata.split")  # these count only if they hold the names of splits
_FLAGS = {"is_test": ("test", "train"), "is_train": ("train", "test")}  # the splits of true and of false
_SHORT_NAME = re.compile(r"[\w .-]{0,30}")  # as a split has one, unlike a question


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
    for column in table.find(*_NESTED_NAMES, *_FLAGS):
        if any(map(use_of_split, set(_values(table, column)))):
            return column
    for column in table.find(*table.names):  # any other must have both training rows and held-out ones
        if all(_SHORT_NAME.fullmatch(str(row.get(column) or "")) for row in table.rows):
            uses = set(map(use_of_split, set(_values(table, column)) - {""}))
            if {"training", "testing"} <= uses and (None not in uses or folded(str(column)) in _LIKELY_NAMES):
                return column
    return None


def _values(table: Table, column: Column) -> list[str]:
    cells = (json_of(row.get(column)) for row in table.rows)
    values = ["" if is_blank(cell) else _plain(str(cell)) for cell in cells]
    for flag, (if_true, if_false) in _FLAGS.items():
        if folded(str(column)) == folded(flag):
            meanings = dict.fromkeys(["true", "1"], if_true) | dict.fromkeys(["false", "0"], if_false)
            return [meanings.get(value, value) for value in values]
    return values


def _plain(split: str) -> str:
    """Return a split's name without what differs when it is typed by hand: case, full-width letters and a period."""
    return unicodedata.normalize("NFKC", split).strip().removesuffix(".").casefold()
