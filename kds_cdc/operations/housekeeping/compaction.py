"""Joins each hour's small landing objects end to end. A message keeps its bytes, its landing id and its offset."""

import secrets
from collections.abc import Sequence
from itertools import groupby
from posixpath import basename

import polars as pl

from kds_cdc.backends.objects import parquet
from kds_cdc.backends.state.landing import Landed, hour_of
from kds_cdc.backends.state.leases import PROMOTION
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import AFTER_ANY_ID, id_at
from kds_cdc.errors import MissingObjectError
from kds_cdc.layers.landing_raw import landing, listing
from kds_cdc.layers.landing_raw.listing import Hour
from kds_cdc.operations.common.leases import holding
from kds_cdc.operations.housekeeping.context import TaskContext
from kds_cdc.support import batching

COMPACTED_BYTES = 8 << 20
"""Of message bodies, in one compacted object. Reading one message decodes its whole object."""
MAX_OBJECTS = 5_000

_MARK = "-compacted-"
"""In a compacted object's name. It sorts before its first original, so a rebuild that finds both registers it."""
_NEXT_HOUR = "compact_from"


def compact(context: TaskContext) -> None:
    """Starts at the first hour that the last run found too recent or not yet promoted."""
    state = context.backends.state
    if state.declarations.backfill(1):  # a backfill lists landing rows by id, and compaction replaces those rows
        return
    unfinished = min(id_at(context.settled_by), state.landing.first_pending_id() or AFTER_ANY_ID)
    for hour in listing.hours(context.backends, state.notes.get(_NEXT_HOUR, "")):
        drafts = [key for key, found in hour.listed.items() if lake.is_draft(key) and context.is_settled(found)]
        _delete(context, "drafts_deleted", drafts)
        _delete_copies(context, hour)
        if not (_compact_hour(context, hour) and _join_rows(context, hour)):
            return
    if not context.dry_run:
        state.notes.put(_NEXT_HOUR, hour_of(unfinished))


def _compact_hour(context: TaskContext, hour: Hour) -> bool:
    """False if a backfill has started meanwhile."""
    originals = [
        one
        for one in hour.registered
        if one.promoted_by
        and _MARK not in one.key
        and one.key in hour.listed
        and context.is_settled(hour.listed[one.key])
    ]
    smallest = COMPACTED_BYTES // MAX_OBJECTS
    for group in batching.within(originals, COMPACTED_BYTES, lambda one: max(one.bytes, smallest)):
        if len(group) < 2:
            continue
        if not context.dry_run:
            if (data := _joined_object(context, group)) is None:
                context.counts["objects_left_beside_a_damaged_one"] += len(group)
                continue
            key = lake.landing_key(f"{group[0].id}{_MARK}{secrets.token_hex(3)}")
            context.backends.landing.put({key: data})
            if not _switch(context, group, listing.joined(group, {key: len(data)})):
                return False
            context.backends.landing.delete([one.key for one in group])
        context.counts.update(objects_compacted=len(group), objects_written=1)
    return True


def _join_rows(context: TaskContext, hour: Hour) -> bool:
    """Release 0.1.0 kept a state row for each original of a compacted object. False if a backfill has started."""
    for (key, is_promoted), run in groupby(hour.registered, lambda one: (one.key, bool(one.promoted_by))):
        rows = list(run)
        fewer = listing.joined(rows, {key: rows[0].objects[key]})
        if is_promoted and len(fewer) < len(rows) and not context.dry_run and not _switch(context, rows, fewer):
            return False
    return True


def _joined_object(context: TaskContext, group: Sequence[Landed]) -> bytes | None:
    """The compacted object. None if an original is missing, damaged or holds another batch's messages."""
    try:
        objects = context.backends.landing.get([one.key for one in group])
        messages = landing.decode(objects).collect()
    except MissingObjectError, pl.exceptions.PolarsError:
        return None
    if not set(messages["landing_id"].unique()) <= {one.id for one in group}:
        return None
    data = parquet.encode(messages)
    return data if landing.decode([data]).collect().equals(messages) else None


def _switch(context: TaskContext, old: Sequence[Landed], new: Sequence[Landed]) -> bool:
    """Replace landing rows in the state store. False, and no change, if a backfill has started."""
    state = context.backends.state
    with holding(context.backends, PROMOTION) as promoting, state.transaction():
        context.lease.check()
        promoting.check()
        if state.declarations.backfill(1):
            return False
        state.landing.replace(old, new)
    return True


def _delete_copies(context: TaskContext, hour: Hour) -> None:
    """Delete what an interrupted compaction has left, once registered objects are seen to hold its messages."""
    backends = context.backends
    keys = [key for key in hour.unregistered if _MARK in key or context.is_settled(hour.listed[key])]
    ids = {key: listing.ids_in(backends, [key]) if _MARK in key else {basename(key).partition(".")[0]} for key in keys}
    holders = backends.state.landing.get(set().union(*ids.values())) if keys else []
    held = listing.ids_in(backends, sorted({one.key for one in holders} - set(keys)))
    copies = [key for key, own in ids.items() if own and own <= held]
    _delete(context, "copies_deleted", copies)
    context.counts["unregistered_objects_kept"] += len(keys) - len(copies)


def _delete(context: TaskContext, name: str, keys: Sequence[str]) -> None:
    context.counts[name] += len(keys)
    if keys and not context.dry_run:
        context.lease.check()
        context.backends.landing.delete(keys)
