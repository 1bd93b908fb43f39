"""Finds the file and column that failed a COPY. Redshift cuts its own message off, often before the column."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kds_cdc.backends.objects import ObjectStore
from kds_cdc.backends.warehouse import Table
from kds_cdc.backends.warehouse.redshift.session import text_bytes
from kds_cdc.catalog.column_types import ColumnType, Kind

_FIXED_TYPES = {
    Kind.BOOLEAN: pa.bool_(),
    Kind.INTEGER: pa.int32(),
    Kind.BIGINT: pa.int64(),
    Kind.DOUBLE: pa.float64(),
    Kind.DATE: pa.date32(),
    Kind.TIMESTAMP: pa.timestamp("us"),
}


def find_fault(table: Table, lake: ObjectStore, keys: Iterable[str]) -> str | None:
    """Names the file, and so the tenant, that does not fit the table. Raises `MissingObjectError` if a file is gone."""
    for key in keys:
        try:
            rows = pq.ParquetFile(pa.BufferReader(lake.get([key])[0])).read()
        except pa.ArrowException, OSError:
            return f"{key} is not a Parquet file"
        if rows.num_columns != len(table.columns):
            return f"{key} has {rows.num_columns} columns, not {len(table.columns)}"
        for (name, type_), values in zip(table.columns.items(), rows.columns, strict=True):
            if fault := _column_fault(type_, values):
                return f"column {name} of {key} {fault}"
    return None


def _column_fault(type_: ColumnType, values: pa.ChunkedArray) -> str | None:
    if type_.kind not in (Kind.TEXT, Kind.UNKNOWN):
        wanted = pa.decimal128(type_.precision, type_.scale) if type_.kind is Kind.DECIMAL else _FIXED_TYPES[type_.kind]
        return None if values.type == wanted else f"is {values.type}, not {type_}"
    if values.type not in (pa.string(), pa.large_string(), pa.string_view()):
        return f"is {values.type}, not text"
    text = values.cast(pa.large_string())
    if (longest := pc.max(pc.binary_length(text)).as_py() or 0) > text_bytes(type_):
        return f"holds {longest} bytes, over the limit of {text_bytes(type_)}"
    return "holds a NUL character" if pc.any(pc.match_substring(text, "\0")).as_py() else None
