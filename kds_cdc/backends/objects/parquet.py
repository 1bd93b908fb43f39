"""Frames to and from Parquet objects."""

import io
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from kds_cdc.backends.objects import ObjectStore
from kds_cdc.backends.objects.runs import File, Run, by_size, map_in_threads, runs_of

if TYPE_CHECKING:
    import pyarrow as pa

_BYTES_AT_ONCE = 2 << 20
_FOR_WAREHOUSES: dict[str, Any] = {
    "compression": "snappy",
    "data_page_version": "1.0",  # as Redshift's own UNLOAD writes them. PyArrow's default is now 2.0
    "store_schema": False,
    "use_dictionary": False,
    "write_statistics": False,
}


def encode(frame: pl.DataFrame) -> bytes:
    buffer = io.BytesIO()
    frame.write_parquet(buffer, compression="zstd", compression_level=1, statistics=False)
    return buffer.getvalue()


def encode_groups(table: pa.Table, by: Sequence[str]) -> list[File]:
    """A file for each group of rows that are sorted by `by`, in the form that Redshift and Athena are known to read."""
    import pyarrow as pa  # intake does without it
    import pyarrow.parquet as pq

    def encode_run(run: Run) -> File:
        sink = pa.BufferOutputStream()
        pq.write_table(table.slice(run.start, run.rows), sink, **_FOR_WAREHOUSES)
        return File(run.values, run.rows, sink.getvalue().to_pybytes())

    return map_in_threads(encode_run, runs_of(pl.DataFrame(table.select(by)), by))


def scan(objects: Sequence[bytes]) -> pl.LazyFrame:
    return pl.scan_parquet(list(objects))


def read_in_pieces(store: ObjectStore, sizes: Mapping[str, int]) -> Iterator[pl.DataFrame]:
    """The rows of files that share a schema, given with their sizes. Decoded, they take about ten times as much."""
    for keys in by_size(sizes, sizes.__getitem__, _BYTES_AT_ONCE):
        yield scan(store.get(keys)).collect().rechunk()
