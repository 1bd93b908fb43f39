"""The only two reasons for which a load file's value differs from the source's: privacy, and the warehouse's limits."""

import hmac
from collections.abc import Sequence

import polars as pl

from kds_cdc.catalog.column_rules import ColumnRules
from kds_cdc.catalog.column_types import TEXT
from kds_cdc.catalog.entities import Entity
from kds_cdc.debezium import frames
from kds_cdc.support.erased_rows import ErasedRows


def protect(
    entity: Entity, columns: Sequence[pl.Series], rules: ColumnRules, erased: ErasedRows | None = None
) -> list[pl.Series]:
    """Empty what was erased, and drop or hash the columns that the settings name."""
    if erased and not (places := erased.in_values(entity, columns)).is_empty():
        columns = [_emptied(one, places) if entity.is_personal(one.name) else one for one in columns]
    return [
        _hashed(one, rules.hash_key) if (entity.name, one.name.lower()) in rules.hashed else one
        for one in columns
        if (entity.name, one.name.lower()) not in rules.dropped
    ]


def fit(columns: Sequence[pl.Series], max_bytes: int | None, height: int) -> tuple[list[pl.Series], pl.Series]:
    """Make each value one that the warehouse holds. Also gives each row's changed columns, or NULL.

    Long text is cut at a character boundary, NUL is replaced, and a date before the year 1 becomes NULL.
    """
    fitted, changed = list(columns), pl.Series(dtype=pl.String).clear(height)
    for index, one in enumerate(columns):
        if (places := _unfit(one, max_bytes)).is_empty():
            continue
        if one.dtype == pl.String:
            texts = [text.replace("\0", "\ufffd").encode()[:max_bytes].decode(errors="ignore") for text in one[places]]
            fitted[index] = one.clone().scatter(places, texts)
        else:
            fitted[index] = _emptied(one, places)
        changed.scatter(places, [f"{names},{one.name}" if names else one.name for names in changed[places]])
    return fitted, changed


def _unfit(values: pl.Series, max_bytes: int | None) -> pl.Series:
    if values.dtype.is_temporal():
        return (values.dt.year() < 1).arg_true()
    if values.dtype == pl.String and max_bytes is not None:
        return ((values.str.len_bytes() > max_bytes) | values.str.contains("\0", literal=True)).arg_true()
    return pl.Series(dtype=pl.UInt32)


def _emptied(values: pl.Series, places: pl.Series) -> pl.Series:
    kept = pl.int_range(values.len(), eager=True).scatter(places, None)
    return values.gather(kept)


def _hashed(values: pl.Series, key: bytes) -> pl.Series:
    texts = frames.widen(values, TEXT).to_list()
    digests = [text and hmac.digest(key, text.encode(), "sha256").hex() for text in texts]
    return pl.Series(values.name, digests, pl.String)
