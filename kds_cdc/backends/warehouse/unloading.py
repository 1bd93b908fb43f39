"""A query's rows, as Arrow, to partitioned Parquet files. For the engines that cannot write to the lake themselves."""

from collections.abc import Iterable, Iterator, Sequence

import pyarrow as pa

from kds_cdc.backends.objects import ObjectStore, parquet

_PIECE_ROWS = 25_000
_PIECE_BYTES = 64 << 20


def write_files(
    batches: Iterable[pa.RecordBatch], lake: ObjectStore, prefix: str, partition_by: Sequence[str], *, is_sorted: bool
) -> dict[str, int]:
    """Returns the size of each file, by key. Rows that come sorted by `partition_by` give the fewest files."""
    sizes: dict[str, int] = {}
    for part, piece in enumerate(_pieces(batches)):
        rows, files = piece if is_sorted else piece.sort_by([(name, "ascending") for name in partition_by]), {}
        for values, _, data in parquet.encode_groups(rows, partition_by):
            folder = "/".join(f"{name}={value}" for name, value in zip(partition_by, values, strict=True))
            files[f"{prefix}{folder}/part_{part:04d}.parquet"] = data
        lake.put(files)
        sizes |= {key: len(data) for key, data in files.items()}
    return sizes


def _pieces(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """The rows in order, in tables of about `_PIECE_ROWS` or `_PIECE_BYTES`, whichever is reached first."""
    held, rows, size = [], 0, 0
    for batch in batches:
        step = max(1, batch.num_rows * _PIECE_BYTES // max(batch.nbytes, 1))
        for start in range(0, batch.num_rows, step):
            held.append(part := batch.slice(start, step))
            rows, size = rows + part.num_rows, size + part.nbytes
            if rows >= _PIECE_ROWS or size >= _PIECE_BYTES // 2:
                yield pa.Table.from_batches(held)
                held, rows, size = [], 0, 0
    if held:
        yield pa.Table.from_batches(held)
