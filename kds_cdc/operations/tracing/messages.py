"""Every message about one row, wherever it has got to, and the batches that carried it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import chain, zip_longest
from typing import Any

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import parquet
from kds_cdc.backends.state.batch_history import Recorded
from kds_cdc.backends.state.held import HeldMessage, MessageId
from kds_cdc.catalog import lake
from kds_cdc.catalog.messages import Outcome
from kds_cdc.debezium import events, order
from kds_cdc.layers.landing_raw import landing
from kds_cdc.layers.landing_raw.landing import MESSAGE
from kds_cdc.operations.common import history
from kds_cdc.operations.health.quarantine import message_name
from kds_cdc.support import batching

# Nothing indexes messages by key, so an ordinary trace reads this much, starting nearest to the row's newest version.
LEDGER_BYTES = 128 << 20
MAX_FILES = 2_000
MAX_UNREADABLE = 1_000

_DISTINCTIVE_LENGTH = 16
"""A shorter key turns up in any message by chance."""
_FILES_AT_ONCE = 16
_PENDING_BYTES = 128 << 20


@dataclass
class Sighting:
    """What the ledgers and the state store say of one message."""

    outcome: str
    table: str | None = None
    cause: str | None = None
    passes: list[tuple[str, str]] = field(default_factory=list)
    """Each pass that promoted it, and to which tenant."""


@dataclass(frozen=True)
class Step:
    layer: str
    batch_id: str
    objects: list[str]
    """The URLs of the batch's files for this table."""
    retired: str | None = None


@dataclass(frozen=True)
class Message:
    message: str
    outcome: str
    cause: str | None
    op: str | None
    position: str | None
    tenant_id: str | None
    landed_at: datetime
    source: str
    message_id: str | None
    steps: list[Step]
    body: str | None


class Search:
    def __init__(self, backends: Backends, key: str, table: str | None, near: str | None, *, exhaustive: bool) -> None:
        self._backends, self._key, self._table, self._exhaustive = backends, key, table, exhaustive
        self.complete = True
        self.found: dict[MessageId, Sighting] = {}
        # In the order in which a message passes through them, so that one that moves on meanwhile is not missed.
        self._search_pending()
        self._search_ledgers(near or "~")
        self._search_held()
        self.found = {name: seen for name, seen in sorted(self.found.items()) if self._is_wanted(seen.table)}

    def _is_wanted(self, table: str | None) -> bool:
        """Many tables have a row 7. A message from another database is held under `database.table`."""
        return not (self._table and table) or table.rpartition(".")[2] == self._table

    def _search_pending(self) -> None:
        pending = self._backends.state.landing.pending(1 << 62 if self._exhaustive else MAX_FILES)
        self.complete &= self._exhaustive or len(pending) < MAX_FILES
        for group in batching.within(pending, _PENDING_BYTES, lambda batch: batch.bytes):
            objects = self._backends.landing.get(sorted({key for batch in group for key in batch.objects}))
            ours = pl.col("landing_id").is_in([batch.id for batch in group])
            rows = landing.decode(objects).filter(ours, key=self._key).select(*MESSAGE, "table").collect()
            self.found |= {(name, offset): Sighting(Outcome.PENDING, table) for name, offset, table in rows.rows()}

    def _search_ledgers(self, near: str) -> None:
        ids = [ledger.batch_id for ledger in self._backends.state.promotion_log.ledgers()]
        sides = [one for one in ids if one >= near], [one for one in reversed(ids) if one < near]
        nearest = [one for one in chain.from_iterable(zip_longest(*sides)) if one]
        records: list[dict[str, Any]] = []
        size = 0
        for start in range(0, len(nearest), _FILES_AT_ONCE):
            if not self._exhaustive and (size > LEDGER_BYTES or start >= MAX_FILES):
                self.complete = False
                break
            for batch_id, data in self._ledgers(nearest[start : start + _FILES_AT_ONCE]):
                size += len(data)
                try:
                    rows = parquet.scan([data]).filter(key=self._key).collect()
                except pl.exceptions.PolarsError:  # as good as missing
                    self.complete = False
                    continue
                records += ({"batch_id": batch_id} | row for row in rows.to_dicts())
        declared = self._backends.state.declarations.all()
        for record in sorted(records, key=lambda record: record["batch_id"]):
            if record["table"] in declared and record["batch_id"] < declared[record["table"]].since:
                continue
            seen = self.found.setdefault(_id(record), Sighting(record["outcome"], record["table"], record["cause"]))
            if record["counted"]:
                seen.outcome, seen.cause = record["outcome"], record["cause"]
            if record["outcome"] == Outcome.PROMOTED:
                seen.passes.append((record["batch_id"], record["store"]))

    def _ledgers(self, ids: Sequence[str]) -> list[tuple[str, bytes]]:
        """The id and contents of each ledger that exists."""
        by_key = {lake.ledger_key(one): one for one in ids}
        found = self._backends.lake.existing(list(by_key))
        self.complete &= len(found) == len(by_key)
        return [(by_key[key], data) for key, data in found.items()]

    def _search_held(self) -> None:
        state = self._backends.state
        rows = state.held.with_key(self._key)
        if not any(map(self._is_wanted, [one.table for one in self.found.values()] + [row.table for row in rows])):
            rows = self._unreadable_mentions()
        for row in rows:
            seen = self.found.setdefault(row.id, Sighting(Outcome.PROMOTED, row.table))
            seen.cause = row.cause
            if row.counted:
                seen.outcome = row.outcome
        for message in state.decisions.discarded({name for name, _ in self.found}):
            if message in self.found:
                self.found[message].outcome, self.found[message].cause = Outcome.IGNORED, "discarded"

    def _unreadable_mentions(self) -> list[HeldMessage]:
        """The unreadable messages whose text holds the key."""
        rows = self._backends.state.held.unreadable(None if self._exhaustive else MAX_UNREADABLE)
        self.complete &= self._exhaustive or len(rows) < MAX_UNREADABLE
        mentions, quoted = set(), f'"{self._key}"'.encode()
        text = self._key.encode() if len(self._key) >= _DISTINCTIVE_LENGTH else quoted
        for group in batching.within(rows, _PENDING_BYTES, lambda row: row.bytes):
            frame = landing.read_messages(self._backends, [row.id for row in group])
            tails = zip(frame.select(MESSAGE).rows(), frame["tail"], strict=True)
            mentions |= {message for message, tail in tails if text in tail.lower()}
        return [row for row in rows if row.id in mentions]


def describe(backends: Backends, found: dict[MessageId, Sighting], *, contents: bool) -> list[Message]:
    """In the order that they landed."""
    frame = landing.read_messages(backends, list(found)).with_columns(position=order.position()).sort(MESSAGE)
    locations = backends.state.landing.locations({name for name, _ in found})
    raw = {one.link: one for one in history.linked(backends, (link for seen in found.values() for link in seen.passes))}
    chains = {link: [batch, *history.downstream(backends, [batch])] for link, batch in raw.items()}
    messages = []
    for row, body in zip(frame.drop(events.BODY.names()).to_dicts(), events.bodies(frame), strict=True):
        seen, landing_id = found[_id(row)], row["landing_id"]
        links = [link for link in seen.passes if link in raw and landing_id in raw[link].upstream_ids]
        steps = [Step("landing_raw", landing_id, [backends.landing.url(locations[landing_id].key)])]
        steps += (_step(backends, one, str(seen.table)) for link in links[-1:] for one in chains[link])
        facts = {name: row[name] for name in ("op", "position", "landed_at", "source", "message_id")}
        facts |= {"tenant_id": links[-1][1] if links else None, "steps": steps}
        text = body.decode(errors="backslashreplace") if contents else None
        messages.append(Message(message_name(_id(row)), seen.outcome, seen.cause, body=text, **facts))
    return messages


def _step(backends: Backends, batch: Recorded, table: str) -> Step:
    names = {table, *(one.name for one in backends.catalog.curated.values() if one.entity.name == table)}
    urls = [backends.lake.url(key) for key in batch.objects if lake.partition(key, "entity") in names]
    return Step(batch.layer.value, batch.id, urls, batch.retired)


def _id(row: Any) -> MessageId:
    return row["landing_id"], row["landing_offset"]
