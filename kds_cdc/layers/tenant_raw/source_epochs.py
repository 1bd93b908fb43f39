"""The epochs of the source's binlog, for `status`."""

import polars as pl

from kds_cdc.backends.state.index import Index
from kds_cdc.debezium import order
from kds_cdc.debezium.epochs import with_epoch

EPOCHS_KEPT = 50


def save(index: Index, changes: pl.DataFrame) -> None:
    """Keep each epoch's first and last event. Snapshot rows name no server, so the others' ends are kept too."""
    placed = changes.filter(pl.col("place") >= 0, pl.col("source_ms").is_not_null())
    if placed.is_empty():
        return
    events = with_epoch(pl.concat(frame.select(order.ORDER_COLUMNS) for frame in (index.epochs(), placed)))
    epoch = pl.col("epoch")
    run = epoch * 2 + (pl.col("server_id") > 0).fill_null(False)
    index.put_epochs(events.filter(run.is_first_distinct() | run.is_last_distinct(), epoch > epoch.max() - EPOCHS_KEPT))
