"""Reading tenant RAW.

A record's `kind` is `event` for a promoted message. The other two are outside the outcome counts. A `restatement`
repeats a version because the row has moved here, was truncated, or has had its versions put in order. A `retraction`
says that the row has left. Of a row's `current` records, the one with the highest `revision` is the truth.
"""

from collections.abc import Sequence

import polars as pl

from kds_cdc.backends.objects import arrow
from kds_cdc.debezium import order
from kds_cdc.debezium.events import IDENTITY

EVENT, RESTATEMENT, RETRACTION = "event", "restatement", "retraction"
IS_RETRACTION = pl.col("kind") == RETRACTION
_ODD_MULTIPLIER = 0x5851F42D4C957F2D


def decode(files: Sequence[bytes]) -> pl.DataFrame:
    return arrow.decode(files, added=pl.Schema({"unseen": pl.Boolean(), "sequence": pl.Int64()}))


def distinct_versions(records: pl.DataFrame, *also_by: str) -> pl.DataFrame:
    """One record for each version of a row, with its newest `sequence`, and its `occurrence` among equal changes."""
    identity = (*also_by, *IDENTITY)
    records = records.filter(~IS_RETRACTION).with_columns(occurrence=pl.lit(0, pl.Int64))
    if not (is_repeated := records.select(identity).is_duplicated()).any():
        return records
    numbered_at = pl.col("revision").filter(pl.col("sequence").is_not_null()).max().over(identity)
    is_kept = numbered_at.is_null() | (pl.col("sequence").is_not_null() & (pl.col("revision") == numbered_at))
    kept = (
        records.filter(is_repeated)
        .filter(is_kept)
        .sort("revision", "current")
        .unique((*identity, "sequence"), keep="last")
    )
    occurrence = pl.col("sequence").fill_null(0).rank().over(identity).cast(pl.Int64) - 1
    return pl.concat([records.filter(~is_repeated), kept.with_columns(occurrence=occurrence)])


def version_id() -> pl.Expr:
    """A number for a version's `IDENTITY` and `occurrence`. Unlike Polars' hash, it is the same in every release."""
    operation = pl.col("op").replace_strict({"c": 1, "u": 2, "d": 3}, default=4, return_dtype=pl.Int64)
    number = pl.col("images").fill_null(0)
    for part in (operation, *map(pl.col, ("server_id", "place", "row", "occurrence"))):
        number = number * _ODD_MULTIPLIER + part.fill_null(0)  # it wraps around
    return number


def oldest_first(versions: pl.DataFrame) -> pl.DataFrame:
    """Each row's versions in their order, with a `place`. The views of the schema `history` sort alike.

    Where the evidence conflicts, promotion has numbered them. Otherwise all signs agree, and baselines come first.
    """
    after_baselines = pl.when(pl.col("place") >= 0).then(order.made_ms()).otherwise(0)
    signs = (pl.col("sequence").fill_null(0), after_baselines, "place", order.made_ms(), "emitted_ns")
    return order.with_place(versions).sort("table", "key", *signs)
