"""Finds the gaps in rows' histories, by decoding each version and comparing its values with the one before."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
import polars as pl

from kds_cdc.backends.objects.runs import starts
from kds_cdc.debezium import events, order
from kds_cdc.debezium.envelope import Envelope, read_envelope
from kds_cdc.debezium.events import CREATE, DELETE, SNAPSHOT
from kds_cdc.layers.tenant_raw.raw_format import distinct_versions, oldest_first
from kds_cdc.operations.proof.checks.result import Fault
from kds_cdc.operations.proof.drift import is_same_json

_decode_image = msgspec.json.Decoder(dict[str, Any]).decode


class _Version(NamedTuple):
    table: str
    key: str
    place: int
    op: str
    tenant_id: str
    position: str
    source_ms: int | None
    is_repair: bool
    must_follow: bool
    head: bytes
    envelope: Envelope


def in_order(records: pl.DataFrame) -> pl.DataFrame:
    """Each row's versions, oldest first.

    A change `must_follow` another version, unless it is at the row's first place or the caller has marked it
    `is_repair`, which says that a gap is expected there.
    """
    versions = oldest_first(distinct_versions(records)).filter(pl.col("place") >= 0)
    place_number = starts(["place"]).cum_sum()
    first_number = pl.when(starts(["table", "key"])).then(place_number).forward_fill()
    is_change = (pl.col("op") != SNAPSHOT) & ~pl.col("is_repair")
    return versions.with_columns(must_follow=is_change & (place_number > first_number))


def gaps(records: pl.DataFrame, truncated_ms: Mapping[str, int]) -> Iterator[Fault]:
    """`records` are all of some rows' records, with their bodies. `truncated_ms` has each table's last TRUNCATE."""
    for (table, key), history in groupby(_decoded(in_order(records)), lambda version: (version.table, version.key)):
        for change, previous in _breaks(history, truncated_ms.get(table)):
            yield Fault(change.tenant_id, f"{table} {key}", _describe(change, previous))


def _decoded(versions: pl.DataFrame) -> Iterator[_Version]:
    facts = versions.with_columns(position=order.position()).select(_Version._fields[:-2])
    for own, (head, tail) in zip(facts.iter_rows(), events.heads_and_tails(versions), strict=True):
        yield _Version._make((*own, head, read_envelope(head, tail)))


def _breaks(history: Iterator[_Version], truncated_ms: int | None) -> Iterator[tuple[_Version, _Version]]:
    """Each change that follows no version, with the version before it.

    A compressed transaction's events share one place, and one that repeats another is not kept. So a change may
    follow any version at its own place or the one before. A snapshot row's place is only approximate, so it adds to
    the versions that may be followed, and replaces none.
    """
    earlier: list[_Version] = []
    for _, at_one_place in groupby(history, lambda version: version.place):
        group = list(at_one_place)
        for change in (version for version in group if version.must_follow):
            candidates = earlier + [version for version in group if version is not change]
            if not any(_follows(change, version, truncated_ms) for version in candidates):
                yield change, earlier[-1]
        earlier = earlier + group if all(version.op == SNAPSHOT for version in group) else group


def _follows(change: _Version, previous: _Version, truncated_ms: int | None) -> bool:
    if previous.is_repair:  # the gap is known, and an extract does not spell values as the connector does
        return True
    if change.op == CREATE:
        return previous.op == DELETE or (truncated_ms or -1) >= (previous.source_ms or 0)
    if previous.op == DELETE:
        return False
    if change.op != change.envelope.op:  # a delete without the row's values, which borrows another version's message
        return True
    if previous.op == SNAPSHOT and not _differing(change, change.envelope.after, previous):
        return True  # the snapshot was read after this change
    return change.envelope.before == previous.envelope.after or not _differing(change, change.envelope.before, previous)


def _differing(change: _Version, image: msgspec.Raw, previous: _Version) -> list[str]:
    """Across a schema change, only the columns that kept their definition can be compared."""
    try:
        ours, theirs = _decode_image(image), _decode_image(previous.envelope.after)
    except msgspec.DecodeError:  # no image, so nothing to go by
        return []
    new, old = (_fields(one.head, bytes(one.envelope.schema)) for one in (change, previous))
    comparable = (name for name in ours if name in theirs and new.get(name) == old.get(name))
    return [name for name in comparable if ours[name] != theirs[name] and not _is_respaced(ours[name], theirs[name])]


def _is_respaced(one: Any, other: Any) -> bool:
    """A snapshot and the binlog space a JSON column differently."""
    return isinstance(one, str) and isinstance(other, str) and is_same_json(one, other)


@lru_cache(maxsize=64)
def _fields(head: bytes, schema: bytes) -> dict[str, Any]:
    block = (msgspec.json.decode(schema) if schema else _decode_image(head + b"0}")["schema"] if head else None) or {}
    images = [part for part in block.get("fields", []) if part.get("field") in ("before", "after")]
    return {part.get("field"): part for image in images for part in image.get("fields", [])}


def _describe(change: _Version, previous: _Version) -> str:
    if change.op == CREATE:
        lost = "its delete"
    elif previous.op == DELETE:
        lost = "its insert"
    else:
        lost = f"a change to {', '.join(_differing(change, change.envelope.before, previous))}"
    return f"lacks {lost} between {previous.position} and {change.position}"
