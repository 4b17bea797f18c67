"""Parquet files, and the Arrow tables of the datasets library."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress

import pyarrow as pa
import pyarrow.parquet as pq

from ablate.system.errors import AblateError, first_line
from ablate.tasks.readers.header import column_names
from ablate.tasks.readers.table import Table, check_size
from ablate.tasks.readers.values import is_blank


def read_parquet(raw: bytes, name: str) -> Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(raw), page_checksum_verification=True)
        size = sum(file.metadata.row_group(group).total_byte_size for group in range(file.num_row_groups))
        check_size(name, size=size, rows=file.metadata.num_rows)
        return read_arrow(file.read(), name, _class_names(file.schema_arrow))
    except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
        raise AblateError(f"{name} is damaged or is not Parquet ({first_line(error)}). Save it again.") from None


def read_arrow(table: pa.Table, name: str, labels: Mapping[str, Sequence[str]]) -> Table:
    check_size(name, size=table.nbytes, rows=table.num_rows)
    column_names(table.column_names, name)
    for position, field in enumerate(table.schema):
        # Widened as a number, a float32's 0.1 would become 0.10000000149011612.
        if pa.types.is_float32(field.type):
            table = table.set_column(position, field.name, table[position].cast(pa.string()).cast(pa.float64()))
    rows = table.to_pylist(maps_as_pydicts="strict")
    kept = [index for index, row in enumerate(rows) if not all(map(is_blank, row.values()))]
    return Table(name, [rows[index] for index in kept], lambda index, _: f"{name}, row {kept[index]} (from 0)", labels)


def _class_names(schema: pa.Schema) -> dict[str, Sequence[str]]:
    """The datasets library notes its ClassLabel columns in the files that it writes."""
    with suppress(KeyError, TypeError, AttributeError, ValueError):
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: kind["names"] for name, kind in features.items() if isinstance(kind, dict) and _is_label(kind)}
    return {}


def _is_label(feature: Mapping[str, object]) -> bool:
    return feature.get("_type") == "ClassLabel"
