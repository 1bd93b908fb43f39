"""Reads landing for each table's number of messages, and for some of the changes of the undeclared ones."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec
import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.state.held import HeldFilter
from kds_cdc.catalog.messages import IGNORED_CAUSES, Cause, RejectedError
from kds_cdc.debezium import events, order
from kds_cdc.debezium.envelope import read_envelope
from kds_cdc.layers.landing_raw import landing
from kds_cdc.layers.tenant_raw import source_databases
from kds_cdc.support.batching import first_within

LANDING_BYTES = 128 << 20
"""An ordinary run reads this much of the newest landing objects, as they are stored."""
MAX_OBJECTS = 2_000
MAX_CHANGES = 10_000
_QUARANTINED_PER_TABLE = 200
_LONG_VALUE = 256

Image = dict[str, Any]
"""A row's values by column in lower case, without JSON documents and long text."""


class Change(NamedTuple):
    op: str
    place: int
    before: Image
    after: Image


@dataclass(frozen=True)
class Samples:
    messages: Counter[str]
    changes: dict[str, list[Change]]
    """The sampled changes of each undeclared table, in source order."""
    complete: bool
    """Whether all of landing was read."""


def read(backends: Backends, *, exhaustive: bool) -> Samples:
    registry = backends.state.landing
    landed = registry.newest(MAX_OBJECTS + 1)
    newest = first_within(landed[:MAX_OBJECTS], LANDING_BYTES, lambda batch: max(batch.objects.values()))
    chosen = (
        registry.hours() if exhaustive else [registry.get({*(one.id for one in newest), *_with_quarantined(backends)})]
    )
    scans = (scan for some in chosen for scan in landing.scans(backends, [one.id for one in some], skip_missing=True))
    sources = source_databases.of(backends, landing.SCHEMA.to_frame().with_columns(discarded=False))
    is_source = pl.col("db").is_null() | pl.col("db").str.to_lowercase().is_in(list(sources)) | (not sources)
    is_change = pl.col("table").is_not_null() & ~pl.col("cause").fill_null("").is_in(list(map(str, IGNORED_CAUSES)))

    counts, taken = Counter[str](), Counter[str]()
    parts = defaultdict(list)
    for scan in scans:
        messages = scan.filter(is_source, is_change).with_columns(pl.col("table").str.to_lowercase())
        found = dict(messages.group_by("table").len().collect().rows())
        counts.update(found)
        for table in found.keys() - backends.catalog.entities.keys():
            if room := MAX_CHANGES - taken[table]:
                parts[table].append(messages.filter(table=table).head(room).collect())
                taken[table] += parts[table][-1].height
    changes = {table: list(_changes(pl.concat(own))) for table, own in sorted(parts.items())}
    return Samples(counts, changes, exhaustive or len(newest) == len(landed))


def _with_quarantined(backends: Backends) -> Iterator[str]:
    """Landing ids of each undeclared table's messages. A table that seldom changes may have none in the newest."""
    held, causes = backends.state.held, [Cause.UNSUPPORTED_TABLE]
    for table in {group.table for group in held.groups(HeldFilter(causes=causes)) if group.table}:
        rows = held.matching(HeldFilter(causes=causes, tables=[table]), _QUARANTINED_PER_TABLE)
        yield from (row.landing_id for row in rows)


def _changes(messages: pl.DataFrame) -> Iterator[Change]:
    """A message that was delivered twice counts once."""
    ordered = order.with_place(messages).sort("source_ms", "place", "emitted_ns", "row", maintain_order=True)
    seen = set()
    for (place, row), (head, tail) in zip(
        ordered.select("place", "row").rows(), events.heads_and_tails(ordered), strict=True
    ):
        try:
            envelope = read_envelope(head, tail)
            change = Change(str(envelope.op), place, _image(envelope.before), _image(envelope.after))
        except RejectedError, msgspec.DecodeError:
            continue
        if (identity := (change.op, place, row, bytes(envelope.before), bytes(envelope.after))) not in seen:
            seen.add(identity)
            yield change


def _image(text: msgspec.Raw) -> Image:
    values = msgspec.json.decode(text or b"null", type=Image | None) or {}
    return {name.lower(): value for name, value in values.items() if _is_plain(value)}


def _is_plain(value: Any) -> bool:
    """JSON documents are not compared, since a snapshot and the binlog put different spaces in them."""
    if isinstance(value, str):
        return len(value) < _LONG_VALUE and not value.startswith(("{", "["))
    return not isinstance(value, dict | list)
