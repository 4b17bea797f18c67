"""Choose rows by a `split` column."""

from dataclasses import replace

from ablate.system.errors import AblateError
from ablate.system.progress import warn
from ablate.tasks.readers.table import ReadSettings, Table
from ablate.tasks.readers.values import listed

EVERY_ROW = "all"


def rows_of_split(table: Table, settings: ReadSettings) -> Table:
    """Return the rows of the split that is asked for. Unless one is named, a column that lacks it selects nothing."""
    key, wanted = settings.key("split"), settings.split.casefold()
    is_named = settings.file.split is not None and not table.is_one_split
    if not (columns := table.find("split")):
        if is_named and wanted != EVERY_ROW:
            raise AblateError(f"{table.name} has no splits, and no column named split. Remove {key}.")
        return table
    values = [str(row.get(columns[0]) or "").strip().casefold() for row in table.rows]
    splits = [value for value in dict.fromkeys(values) if value]
    if wanted in splits:
        # A row that could not be read may belong to any split.
        rows = [row for row, value in zip(table.rows, values, strict=True) if value == wanted or row.fault]
        if not is_named and len(rows) < len(values):
            warn(
                f"{table.name} has a column {str(columns[0])!r}, so only its {len(rows):,} of {len(values):,} rows "
                f"with {wanted!r} are used. Set {key} to choose, or to {EVERY_ROW} for every row."
            )
        return replace(table, rows=rows)
    if is_named and wanted != EVERY_ROW:
        raise AblateError(
            f"{table.name} has no split {wanted!r}. Set {key} to {EVERY_ROW} or one of: {listed(splits)}."
        )
    if splits and settings.file.split is None:
        warn(
            f"{table.name} has no {wanted!r} in its column {str(columns[0])!r}, so all its rows are used. "
            f"Set {key} to {EVERY_ROW} or one of: {listed(splits)}."
        )
    return table
