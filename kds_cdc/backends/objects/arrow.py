"""Arrow IPC streams, each compressed whole with zstd.

Tenant RAW is many small files. Parquet spends about half a millisecond on each for its columns' headers and codecs,
and this form a tenth of that. `pyarrow.ipc.open_stream(pyarrow.input_stream(path))` reads one.
"""

from collections.abc import Sequence
from itertools import chain, groupby

import polars as pl
import pyarrow as pa
import zstandard

from kds_cdc.backends.objects.runs import File, Run, by_size, map_in_threads, runs_of

_ROWS_AT_ONCE = 4_000
"""Converting to Arrow copies the text, so it is done in pieces that stay in the processor's cache."""
_BYTES_AT_ONCE = 400_000
"""Compressed. Reading copies a piece three times."""
_END_BYTES = 8
"""The marker that ends a stream."""
_HEADER_BYTES = 64 << 10
"""Far more than a stream's schema, headers and padding take."""


def encode_groups(rows: pl.DataFrame, by: Sequence[str]) -> list[File]:
    """A file for each group of rows that are sorted by `by`."""
    pieces = by_size(runs_of(rows, by), lambda run: run.rows, _ROWS_AT_ONCE)

    def encode_piece(runs: list[Run]) -> list[File]:
        first, compressor = runs[0].start, zstandard.ZstdCompressor(level=1, write_checksum=True)
        table = rows[first : runs[-1].start + runs[-1].rows].rechunk().to_arrow()
        (batch,), files = table.to_batches(), []
        buffer = pa.allocate_buffer(batch.nbytes + _HEADER_BYTES)
        for run in runs:
            sink = pa.FixedSizeBufferWriter(buffer)
            with pa.ipc.new_stream(sink, batch.schema) as writer:
                # A copy, because Arrow pads a slice with the bytes that follow it, which are another tenant's.
                writer.write_batch(pa.concat_batches([batch.slice(run.start - first, run.rows)]))
            files.append(File(run.values, run.rows, compressor.compress(buffer[: sink.tell()])))
        return files

    return list(chain.from_iterable(map_in_threads(encode_piece, pieces)))


def encode(rows: pl.DataFrame) -> bytes:
    """One file, which may have no rows."""
    table, sink = rows.rechunk().to_arrow(), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        for batch in table.to_batches():
            writer.write_batch(pa.concat_batches([batch]))  # a copy, without what lies beside the rows in memory
    return zstandard.ZstdCompressor(level=1, write_checksum=True).compress(sink.getvalue())


def decode(objects: Sequence[bytes], added: pl.Schema) -> pl.DataFrame:
    """The rows of at least one file. The `added` columns are NULL where an older file lacks them."""

    def decode_piece(files: list[bytes]) -> pl.DataFrame:
        parts = []
        # Parsing a schema takes longer than the rest of a small file, so files that share one are read as one stream.
        for schema, streams in groupby(map(zstandard.ZstdDecompressor().decompress, files), _schema_message):
            messages = (memoryview(stream)[len(schema) : -_END_BYTES] for stream in streams)
            table = pa.ipc.open_stream(b"".join([schema, *messages])).read_all()
            parts.append(pl.DataFrame(table.combine_chunks()))
        return pl.concat([*parts, added.to_frame()], how="diagonal")

    return pl.concat(map_in_threads(decode_piece, by_size(objects, len, _BYTES_AT_ONCE)), how="diagonal").rechunk()


def _schema_message(stream: bytes) -> bytes:
    """A stream starts with a marker and the length of its schema, four bytes each."""
    return stream[: 8 + int.from_bytes(stream[4:8], "little")]
