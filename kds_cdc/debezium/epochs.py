"""The epochs that `status` reports: runs of source time in which binlog coordinates rise.

A failover or a restore starts a new one. They are only a report, and no row's order depends on them.
"""

import polars as pl

from kds_cdc.debezium.events import SNAPSHOT
from kds_cdc.debezium.order import JITTER_MS, with_place

FAR_BACK_FILES = 100
"""No statement or snapshot outlasts this many binlog rotations."""
_FILES_BACK = -pl.col("number").diff()


def with_epoch(events: pl.DataFrame) -> pl.DataFrame:
    """Sort events that have coordinates by source time, and add `epoch`, which rises with it."""
    source_ms = pl.when(pl.col("source_ms") > 0).then("source_ms").otherwise(pl.col("emitted_ns") // 10**6)
    events = with_place(events).sort(source_ms, "emitted_ns", "place", maintain_order=True)

    # A snapshot row has server id 0. It belongs to the server of the event before it, if there is one.
    server = pl.when(pl.col("server_id") > 0).then("server_id").forward_fill()
    other_series = (pl.col("base") != pl.col("base").shift()) | (server != server.shift())

    events = events.with_columns(starts=(other_series | (_FILES_BACK > FAR_BACK_FILES)).fill_null(False))
    if events.select((pl.col("place").diff() < 0) & ~pl.col("starts")).to_series().any():
        events = _with_restores(events, source_ms.diff())
    return events.with_columns(epoch=pl.col("starts").cum_sum().cast(pl.Int64) + 1).drop("starts")


def _with_restores(events: pl.DataFrame, later_ms: pl.Expr) -> pl.DataFrame:
    """Also mark as `starts` an event that surely follows those before it, and yet lies below one of them."""
    starts, place = pl.col("starts"), pl.col("place")
    is_halved = (pl.col("number").clip(2) <= _FILES_BACK) & (later_ms > 0) & (pl.col("emitted_ns").diff() >= 0)
    # A long statement also has an early time at a late position, but it is read after all that it outlasted.
    read_ns = pl.max_horizontal("emitted_ns", pl.when(pl.col("op") != SNAPSHOT).then(pl.col("source_ms") * 10**6))
    is_read_last = read_ns >= read_ns.cum_max().over(starts.cum_sum())
    follows = starts | (is_read_last & (is_halved | (later_ms > JITTER_MS))).fill_null(False)
    highest = place.cum_max().over(pl.col("follows").cum_sum()).shift()
    rewound = (pl.col("follows") & (place < highest)).fill_null(False)
    return events.with_columns(follows=follows).with_columns(starts=starts | rewound).drop("follows")
