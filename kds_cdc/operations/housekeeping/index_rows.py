"""Moves the index's idle rows to the lake, so that the state store holds only those of the last weeks."""

import polars as pl

from kds_cdc.backends.state.leases import PROMOTION
from kds_cdc.catalog.batches import id_at
from kds_cdc.operations.common.leases import holding
from kds_cdc.operations.housekeeping.context import TaskContext, days_ago

SEGMENT_ROWS = 50_000
"""How many rows are archived at a time. Promotion waits meanwhile, and a late change reads its table's part of them."""
_SAMPLE_ROWS = 1_000


def archive(context: TaskContext) -> None:
    backends, state = context.backends, context.backends.state
    is_idle = pl.col("landing_id") < id_at(days_ago(backends.settings.index_days))
    while not state.index.written_first(_SAMPLE_ROWS).filter(is_idle).is_empty():
        with holding(backends, PROMOTION) as promoting:
            if state.index.truncation_progress():  # applying a TRUNCATE needs every row of its table in the state store
                break
            rows = state.index.written_first(SEGMENT_ROWS).filter(is_idle)
            context.counts["rows_archived"] += rows.height
            if context.dry_run or rows.is_empty():
                break
            keys = state.index.archive.write(rows)
            with state.transaction():
                context.lease.check()
                promoting.check()
                state.index.archive.add(rows, keys)
                state.index.remove_latest(rows["id"].to_list())
        _merge_fingerprints(context)


def _merge_fingerprints(context: TaskContext) -> None:
    state = context.backends.state
    fingerprints = state.index.archive.fingerprints
    if merge := fingerprints.write_merged():
        with state.transaction():
            context.lease.check()
            fingerprints.switch(*merge)
    context.lease.check()
    fingerprints.delete_unused_pages()
