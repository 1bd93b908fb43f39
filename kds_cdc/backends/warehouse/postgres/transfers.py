"""Arrow to and from COPY's CSV, which Polars and Arrow write and read by column."""

import io
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import IO, Any

import polars as pl
import pyarrow as pa
import pyarrow.csv

from kds_cdc.backends.warehouse.postgres.connection import Connection
from kds_cdc.errors import UnavailableError

_PIECE_BYTES = 8 << 20
_BY_OID = {16: pa.bool_(), 20: pa.int64(), 23: pa.int32(), 701: pa.float64(), 1082: pa.date32()}
_BY_OID[1114] = pa.timestamp("us")
_NUMERIC = 1700


def copy_in(connection: Connection, table: str, rows: pl.DataFrame) -> None:
    step = max(1, rows.height * _PIECE_BYTES // max(int(rows.estimated_size()), 1))
    for piece in rows.iter_slices(step):
        text = io.BytesIO()
        piece.write_csv(text, include_header=False, quote_style="non_numeric")
        text.seek(0)
        connection.copy(f"COPY {table} FROM STDIN (FORMAT csv)", text)


def copy_out(connection: Connection, select: str, whole_names: dict[str, str]) -> Iterator[pa.RecordBatch]:
    """The rows pass through a temporary file, so that memory stays flat and no lock is held while they are written."""
    described = connection.run(f"SELECT * FROM ({select}) AS selected LIMIT 0").description
    schema = pa.schema((whole_names.get(column.name, column.name), _arrow_type(column)) for column in described)
    parse = pyarrow.csv.ParseOptions(newlines_in_values=True, ignore_empty_lines=False)
    convert = pyarrow.csv.ConvertOptions(
        column_types=schema,
        null_values=[""],
        strings_can_be_null=True,
        quoted_strings_can_be_null=False,
        true_values=["t"],
        false_values=["f"],
    )
    try:
        with TemporaryFile() as file:
            spool = _Spool(file)
            connection.copy(f"COPY ({select}) TO STDOUT (FORMAT csv)", spool)
            for piece in spool.pieces():
                read = pyarrow.csv.ReadOptions(column_names=schema.names, block_size=len(piece) + 1)
                yield from pyarrow.csv.read_csv(pa.py_buffer(piece), read, parse, convert).to_batches()
    except OSError as error:
        raise UnavailableError(f"Cannot keep the export's rows in a temporary file: {error.strerror}.") from None


def _arrow_type(column: Any) -> pa.DataType:
    if column.type_code == _NUMERIC and column.precision <= 38:
        return pa.decimal128(column.precision, column.scale)
    return _BY_OID.get(column.type_code, pa.string())


class _Spool:
    """Writes CSV rows to a file, and reads them back in pieces that each end with a whole row."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._sizes = file, [0]

    def write(self, row: bytes) -> None:
        if self._sizes[-1] >= _PIECE_BYTES:
            self._sizes.append(0)
        self._sizes[-1] += self._file.write(row)

    def pieces(self) -> Iterator[bytes]:
        self._file.seek(0)
        return map(self._file.read, filter(None, self._sizes))
