"""A row's key as one text, from the columns that make it up. `of_row` and `of_columns` give the same."""

import re
from base64 import b64decode
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from operator import attrgetter
from typing import Any

import polars as pl

from kds_cdc.catalog.wire_types import MICROSECONDS, WireType

_BINARY_16 = r"^[A-Za-z0-9+/]{21}[AQgw]==$"
_EPOCH = datetime(1970, 1, 1)


def hexed(guids: pl.Series) -> pl.Series:
    """BINARY(16) guids in hexadecimal. Without a schema block, only their base64 shows that they are binary."""
    if guids.dtype != pl.String or not guids.str.ends_with("==").any():
        return guids
    is_binary = guids.str.contains(_BINARY_16).fill_null(False)
    return guids.str.decode("base64", strict=False).bin.encode("hex").zip_with(is_binary, guids)


def of_columns(columns: Sequence[pl.Series]) -> pl.Series:
    """From typed columns. It is in lower case, and NULL if a part is, or if its only part is empty."""
    parts = [hexed((one.cast(pl.Int8) if one.dtype == pl.Boolean else one).cast(pl.String)) for one in columns]
    if len(parts) > 1:
        parts = [part.str.replace_all(r"[\\,]", r"\$0") for part in parts]
    joined = pl.select(pl.concat_str(parts, separator=",")).to_series()
    return joined.str.to_lowercase().replace("", None)


def of_row(fields: Sequence[str], wires: Sequence[WireType]) -> Callable[[Any], str | None]:
    """From a decoded row's fields. The caller puts it in lower case."""
    getters = [attrgetter(field) for field in fields]

    def key(row: Any) -> str | None:
        values = [get(row) for get in getters]
        if None in values:
            return None
        parts = list(map(_text, values, wires, strict=True))
        return parts[0] if len(parts) == 1 else ",".join(re.sub(r"[\\,]", r"\\\g<0>", part) for part in parts)

    return key


def _text(value: Any, wire: WireType) -> str:
    if isinstance(value, str):
        is_binary = value.endswith("==") and re.match(_BINARY_16, value)
        return (
            b64decode(value).hex() if is_binary else value.replace("T", " ") if wire.name == "timestamp_iso" else value
        )
    if wire.unit:
        return _moment(value, wire.unit)
    if isinstance(value, float):
        return _as_polars_prints(value, pl.Float64())
    return str(int(value) if isinstance(value, bool) else value)


def _moment(count: int, unit: str) -> str:
    try:
        if unit == "days":
            return (_EPOCH + timedelta(count)).date().isoformat()
        count = count // 1000 if unit == "ns" else count * int(MICROSECONDS[unit])
        return (_EPOCH + timedelta(microseconds=count)).isoformat(" ", "microseconds")
    except OverflowError:  # a zero date, which is before Python's first year
        return _as_polars_prints(count, pl.Date() if unit == "days" else pl.Datetime("us"))


def _as_polars_prints(value: float, dtype: pl.DataType) -> str:
    return str(pl.Series([value]).cast(dtype).cast(pl.String).item())
