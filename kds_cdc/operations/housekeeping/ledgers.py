"""Merges neighbouring ledgers, so that a trace or a search for duplicates opens few files."""

import secrets
from collections.abc import Iterable, Sequence
from itertools import groupby

import polars as pl

from kds_cdc.backends.objects import parquet
from kds_cdc.backends.state.promotion_log import Ledger
from kds_cdc.catalog import lake
from kds_cdc.operations.housekeeping.context import TaskContext
from kds_cdc.support import batching

MERGED_BYTES = 4 << 20
_NEXT_DAY = "merge_ledgers_from"


def merge(context: TaskContext) -> None:
    """Ledgers of different days are never merged, so days that are finished need not be listed again."""
    backends, notes = context.backends, context.backends.state.notes
    first_day = notes.get(_NEXT_DAY, "")
    listed = backends.lake.walk_from(lake.LEDGER_PREFIX, first_day and lake.day_folder(first_day))
    sizes = {found.key: found.size for found in listed if context.is_settled(found)}
    settled = [row for row in backends.state.promotion_log.ledgers(first_day) if lake.ledger_key(row.batch_id) in sizes]
    for _, of_day in groupby(settled, lambda row: lake.day_folder(row.batch_id)):
        _merge_day(context, batching.within(of_day, MERGED_BYTES, lambda row: sizes[lake.ledger_key(row.batch_id)]))
    if not context.dry_run:
        notes.put(_NEXT_DAY, f"{context.settled_by:%Y%m%d}")


def _merge_day(context: TaskContext, groups: Iterable[Sequence[Ledger]]) -> None:
    for group in groups:
        if len(group) < 2:
            continue
        try:
            if not context.dry_run:
                _merge(context, group)
            context.counts.update(ledgers_merged=len(group), ledgers_written=1)
        except pl.exceptions.PolarsError:
            context.counts["ledgers_left_beside_a_damaged_one"] += len(group)


def _merge(context: TaskContext, group: Sequence[Ledger]) -> None:
    state, store = context.backends.state, context.backends.lake
    ids = [row.batch_id for row in group]
    keys = [lake.ledger_key(batch_id) for batch_id in ids]
    files = (parquet.scan([data]).collect() for data in store.get(keys))
    records = pl.concat(
        (
            file if "batch_id" in file.columns else file.with_columns(batch_id=pl.lit(batch_id))
            for batch_id, file in zip(ids, files, strict=True)
        ),
        how="diagonal_relaxed",
    )
    # Named by the time of its last pass, so that it sorts after every landing batch that it covers.
    merged = f"{ids[-1].partition('-')[0]}-{secrets.token_hex(3)}-merged"
    store.put({lake.ledger_key(merged): parquet.encode(records)})
    # The ledger of a pass without a valid message has a placeholder range, which must not widen the merged one.
    ranges = [row for row in group if row.last_place >= -1] or group
    with state.transaction():
        context.lease.check()
        state.index.remove_ledgers(ids)
        state.index.add_ledger(merged, min(row.first_place for row in ranges), max(row.last_place for row in ranges))
        state.garbage.add(keys, context.backends.settings.housekeeping_grace_seconds)
