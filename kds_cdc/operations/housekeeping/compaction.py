"""Joins each hour's small landing objects end to end. A message keeps its bytes, its landing id and its offset.

The originals go in a later run, once they have been replaced for the grace period.
"""

import secrets
from collections.abc import Sequence
from itertools import accumulate, groupby
from posixpath import basename, dirname

import polars as pl

from kds_cdc.backends.objects import Listed, parquet
from kds_cdc.catalog import lake
from kds_cdc.layers.landing_raw import landing
from kds_cdc.operations.housekeeping.chore import Chore
from kds_cdc.support import batching

COMPACTED_BYTES = 8 << 20
"""Of bodies. Reading one message decodes its whole object."""
MAX_OBJECTS = 5_000

_MARK = "-compacted-"
"""Sorts a compacted object before its first original, so that a rebuild which finds both registers the former."""


def compact(chore: Chore) -> None:
    for _, hour in groupby(chore.backends.landing.walk([""]), lambda found: dirname(found.key)):
        settled = {found.key: found for found in hour if chore.is_settled(found)}
        _delete(chore, "drafts_deleted", [key for key in settled if lake.is_draft(key)])
        _compact_hour(chore, {key: found for key, found in settled.items() if key.endswith(lake.LANDING_SUFFIXES)})


def _compact_hour(chore: Chore, settled: dict[str, Listed]) -> None:
    if not settled:
        return
    registry, ids = chore.backends.state.landing, list(map(_first_id, settled))
    registered = {location.key for location in registry.locations(ids).values()}
    _delete_replaced(chore, sorted(settled.keys() - registered), settled)

    promoted = ((key, batch) for batch in registry.promoted(ids) for key in batch.objects)
    originals = {key: batch for key, batch in promoted if key in settled and _MARK not in key}
    smallest = COMPACTED_BYTES // MAX_OBJECTS
    for group in batching.within(list(originals), COMPACTED_BYTES, lambda key: max(originals[key].bytes, smallest)):
        if len(group) < 2:
            continue
        if chore.dry_run or _join(chore, {key: originals[key].rows for key in group}):
            chore.counts.update(objects_compacted=len(group), objects_written=1)
        else:
            chore.counts["objects_left_beside_a_damaged_one"] += len(group)


def _join(chore: Chore, rows_by_key: dict[str, int]) -> bool:
    store, state, keys = chore.backends.landing, chore.backends.state, list(rows_by_key)
    try:
        messages = landing.decode(store.get(keys)).collect()
    except pl.exceptions.PolarsError:
        return False
    data = parquet.encode(messages)
    registered = [(count, _first_id(key)) for key, count in rows_by_key.items()]
    if messages["landing_id"].rle().struct.unnest().rows() != registered or not _read(data).equals(messages):
        return False
    compacted = lake.landing_key(f"{_first_id(keys[0])}{_MARK}{secrets.token_hex(3)}")
    store.put({compacted: data})
    starts = accumulate(rows_by_key.values(), initial=0)
    with state.transaction():
        chore.lease.check()
        state.landing.relocate(dict(zip(map(_first_id, keys), starts, strict=False)), compacted, len(data))
    return True


def _delete_replaced(chore: Chore, keys: Sequence[str], settled: dict[str, Listed]) -> None:
    """Delete an object only after reading another, registered one that holds all of its messages."""
    ids = {key: _ids_in(chore, key) if _MARK in key else {_first_id(key)} for key in keys}
    locations = chore.backends.state.landing.locations(set().union(*ids.values())) if keys else {}
    holders = {location.key for location in locations.values()}
    held = {key: _ids_in(chore, key) for key in holders & settled.keys()}
    safe = {one for one, location in locations.items() if one in held.get(location.key, ())}
    _delete(
        chore,
        "replaced_objects_deleted",
        [key for key, own in ids.items() if own and own <= safe and key not in holders],
    )
    chore.counts["unregistered_objects_kept"] += sum(not own or not own <= locations.keys() for own in ids.values())


def _ids_in(chore: Chore, key: str) -> set[str]:
    try:
        return set(_read(*chore.backends.landing.get([key]))["landing_id"].unique())
    except pl.exceptions.PolarsError:
        return set()


def _read(data: bytes) -> pl.DataFrame:
    return landing.decode([data]).collect()


def _delete(chore: Chore, name: str, keys: Sequence[str]) -> None:
    chore.counts[name] += len(keys)
    if keys and not chore.dry_run:
        chore.lease.check()
        chore.backends.landing.delete(keys)


def _first_id(key: str) -> str:
    return basename(key).partition(".")[0].partition(_MARK)[0]
