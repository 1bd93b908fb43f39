"""NDJSON and Parquet, which say for themselves what is NULL and what is text."""

import json
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from kds_cdc.catalog.messages import MAX_BODY_BYTES
from kds_cdc.errors import InputError
from kds_cdc.operations.proof.formats.form import CHUNK_ROWS, Chunk
from kds_cdc.support.batching import within

_CHUNK_CHARACTERS = 16 << 20
_decode = msgspec.json.Decoder(dict[str, Any], float_hook=Decimal).decode
_encode = msgspec.json.Encoder(decimal_format="number").encode


def ndjson_chunks(path: Path, encoding: str | None) -> Iterator[Chunk]:
    least = _CHUNK_CHARACTERS // CHUNK_ROWS
    for lines in within(_objects(path, encoding), _CHUNK_CHARACTERS, lambda pair: max(len(pair[0]), least)):
        yield _chunk([row for _, row in lines])


def _objects(path: Path, encoding: str | None) -> Iterator[tuple[str, dict[str, Any]]]:
    with path.open("rb") as start:
        encoding = encoding or json.detect_encoding(start.read(4))
    number = 0
    try:
        with path.open(encoding=encoding) as file:
            while line := file.readline(MAX_BODY_BYTES):
                number += 1
                if not line.isspace():
                    yield line, _decode(line)
    except UnicodeError, LookupError:
        raise InputError(f"{path} is not {encoding} text. Name its encoding with --encoding.") from None
    except msgspec.DecodeError, RecursionError, ArithmeticError:
        limit = f"{MAX_BODY_BYTES >> 20} MiB"
        raise InputError(f"{path}, line {number}: expected one JSON object a line, of at most {limit}.") from None


def _chunk(rows: Sequence[dict[str, Any]]) -> Chunk:
    columns, strings, floats = [], set(), set()
    for name in dict.fromkeys(chain.from_iterable(rows)):
        values = [row.get(name) for row in rows]
        kinds = set(map(type, values)) - {type(None)}
        if str in kinds:
            strings.add(name)
        columns.append(pl.Series(name, values if kinds <= {str} else list(map(_text, values)), pl.String))
        # A column whose numbers have trailing zeros is a DECIMAL, since a float is never written with them.
        if Decimal in kinds and kinds <= {Decimal, int} and not columns[-1].str.contains(r"\.\d+0$").any():
            floats.add(name)
    return Chunk(pl.DataFrame(columns), frozenset(strings), frozenset(floats))


def _text(value: Any) -> str | None:
    if value is None or type(value) is str:
        return value
    return str(int(value)) if isinstance(value, int) else _encode(value).decode()


def parquet_chunks(path: Path) -> Iterator[Chunk]:
    try:
        with pq.ParquetFile(path) as file:
            for batch in file.iter_batches(CHUNK_ROWS):
                rows = pl.DataFrame(batch)
                strings = frozenset(one.name for one in rows if one.dtype == pl.String)
                floats = frozenset(one.name for one in rows if one.dtype.is_float())
                yield Chunk(pl.DataFrame(map(_spelled, rows)), strings, floats)
    except pa.ArrowException, pl.exceptions.PolarsError:
        raise InputError(f"{path} is not a whole Parquet file of plain columns. Write it again.") from None


def _spelled(values: pl.Series) -> pl.Series:
    if values.dtype.is_nested():
        return pl.Series(values.name, list(map(_text, values.to_list())), pl.String)
    if values.dtype == pl.Binary:
        return values.bin.encode("base64")
    if values.dtype == pl.Boolean:
        values = values.cast(pl.Int8)
    return (values.fill_nan(None) if values.dtype.is_float() else values).cast(pl.String)
