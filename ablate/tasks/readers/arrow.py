"""Read Parquet files, and the Arrow tables of the datasets library."""

import json
from collections.abc import Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from ablate.system.errors import AblateError, first_line
from ablate.tasks.readers.columns import Record, column_positions
from ablate.tasks.readers.table import Row, Table, check_size
from ablate.tasks.readers.values import is_blank


def read_parquet(raw: bytes, name: str) -> Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(raw), page_checksum_verification=True)
        size = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
        check_size(name, size=size, rows=file.metadata.num_rows)
        return read_arrow(file.read(), name)
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise AblateError(f"{name} is damaged or is not Parquet ({first_line(error)}). Save it again.") from None


def read_arrow(table: pa.Table, name: str) -> Table:
    check_size(name, size=table.nbytes, rows=table.num_rows)
    for column, position in column_positions(Record(name, table.column_names)):
        # Cast straight to float64, a float32's 0.1 would become 0.10000000149011612.
        if pa.types.is_float32(table[position].type):
            table = table.set_column(position, column, table[position].cast(pa.string()).cast(pa.float64()))
    cells = enumerate(table.to_pylist(maps_as_pydicts="strict"))
    rows = [Row(row, f"{name}, row {index} (from 0)") for index, row in cells if not all(map(is_blank, row.values()))]
    return Table(name, rows, _class_names(table.schema))


def _class_names(schema: pa.Schema) -> dict[str, Sequence[str]]:
    """Return the names of each ClassLabel column, which the datasets library notes in the schema."""
    with suppress(KeyError, TypeError, AttributeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        kinds = {column: kind for column, kind in features.items() if isinstance(kind, dict)}
        return {column: kind["names"] for column, kind in kinds.items() if kind.get("_type") == "ClassLabel"}
    return {}
