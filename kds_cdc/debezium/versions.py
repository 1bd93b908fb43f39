"""One version of a source row, and which of two versions the evidence favours."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from itertools import repeat
from typing import Any

import msgspec
import polars as pl

from kds_cdc.debezium import events
from kds_cdc.debezium.envelope import read_envelope
from kds_cdc.debezium.events import CREATE, DELETE, SNAPSHOT, UPDATE
from kds_cdc.debezium.order import JITTER_MS

Image = dict[str, Any]
"""A row's values by column, in lower case. Only their equality matters, so a long one may stand as its hash."""

_NEARBY_FILES = 10
"""Two servers whose binlog numbers differ by more have a binlog each."""
_LONG_VALUE = 64
_decode_image = msgspec.json.Decoder(Image | None, float_hook=str).decode


@dataclass(slots=True, eq=False)
class Version:
    """The fields up to `before` are columns of `order.with_evidence`."""

    op: str
    server_id: int | None
    file: str | None
    base: str | None
    number: int
    place: int
    pos: int | None
    row: int | None
    made_ms: int
    emitted_ns: int
    gtid_source: str | None
    gtid_number: int | None
    images: int | None
    baseline: bool
    before: Image | None = None
    after: Image | None = None

    @property
    def is_history(self) -> bool:
        """It comes from an extract, and has no coordinates."""
        return self.baseline and self.place < 0

    def continues(self, other: Version) -> bool:
        """Whether this change starts from what the other left. Across a schema change, their shared columns tell."""
        if self.op == CREATE or other.op == DELETE:
            return self.op == CREATE and other.op == DELETE
        if self.op == SNAPSHOT or not (self.before and other.after):
            return False
        shared = self.before.keys() & other.after.keys()
        return len(shared) > 1 and all(self.before[name] == other.after[name] for name in shared)

    def is_plainly_after(self, other: Version) -> bool:
        """Every sign agrees. It is `order.is_plainly_later` for one pair."""
        by_clocks = self.made_ms >= other.made_ms and self.emitted_ns >= other.emitted_ns
        if other.is_history:
            return self.place >= 0 or (self.baseline and by_clocks and self.made_ms > other.made_ms)
        if not (by_clocks and self.base == other.base and self.place > other.place >= 0):
            return False
        # One transaction can change a row twice. But in another file, an equal GTID is a replica's copy.
        in_one_file = (self.file, self.server_id) == (other.file, other.server_id)
        return other.gtid_source is None or (
            self.gtid_source == other.gtid_source and (self.gtid_number or 0) + in_one_file > (other.gtid_number or 0)
        )

    def is_likely_after(self, other: Version) -> bool:
        """Where the signs disagree. A fault upsets one of them, so the majority is right."""
        if self.is_history != other.is_history:
            history, fed = (self, other) if self.is_history else (other, self)
            # A repair has no coordinates to take from a version that has none, and beats it by time alone.
            if history.op == SNAPSHOT or fed.place >= 0:
                return fed is self
        if self.coordinates == other.coordinates and self.place >= 0 and abs(self.made_ms - other.made_ms) <= JITTER_MS:
            return self.rank_in_position > other.rank_in_position
        return (self._vote(other) or _sign(self._last_resort, other._last_resort)) > 0

    @property
    def coordinates(self) -> tuple[int, str, int]:
        return self.place, self.base or "", self.pos or 0

    @property
    def identity(self) -> tuple[Any, ...]:
        """Messages of one row that agree on it are copies of one event."""
        return self.op, self.server_id, self.file, self.pos, self.row, self.images

    @property
    def rank_in_position(self) -> tuple[bool, int, int, bool, int]:
        """A compressed transaction has one position, in which `row` restarts. A key update deletes, then creates."""
        return self.op != SNAPSHOT, self.emitted_ns, self.row or 0, self.op != DELETE, self.images or 0

    @property
    def _hides_its_start(self) -> bool:
        return self.op == UPDATE and self.before in (None, {}, self.after)

    @property
    def _last_resort(self) -> tuple[Any, ...]:
        return self.coordinates, self.rank_in_position

    def _vote(self, other: Version) -> int:
        """Positive if this version is the later one, negative if the other is, and 0 if nothing tells."""
        later_ms = self._made_beside(other) - other._made_beside(self)
        by_time, is_far = _sign(later_ms, 0), abs(later_ms) > JITTER_MS
        by_sending = _sign(self.emitted_ns, other.emitted_ns)
        if not (self.emitted_ns and other.emitted_ns):
            by_sending = by_time * is_far

        is_one_gtid_series = self.gtid_source is not None and self.gtid_source == other.gtid_source
        if is_one_gtid_series and (by_gtid := _sign(self.gtid_number, other.gtid_number)):
            # A server that is restored from a backup can give out the same GTIDs again.
            return -by_gtid if is_far and by_time == by_sending == -by_gtid else by_gtid

        if self.base == other.base and min(self.place, other.place) >= 0:
            by_position, files_apart = _sign(self.coordinates, other.coordinates), abs(self.number - other.number)
            # A snapshot row has server id 0. Two servers' coordinates compare only if they write to one binlog.
            is_one_server = self.server_id == other.server_id or not (self.server_id and other.server_id)
            if is_one_server and files_apart <= 1 and not is_far and self._hides_its_start and other._hides_its_start:
                return by_position or by_sending  # no image could show a restore, and a lock wait is far more common
            if is_one_server or (files_apart <= _NEARBY_FILES and by_sending != -by_position):
                return by_position + by_time + by_sending or by_position

        # Only the clocks are left. A connector can lag far behind, but no change is sent before it is made.
        made_last = self if by_time > 0 else other
        is_credible = made_last.made_ms <= made_last.emitted_ns // 10**6 + JITTER_MS
        return by_time if is_far and is_credible else by_sending or by_time

    def _made_beside(self, other: Version) -> int:
        """A snapshot's time is the connector's, by which no change is later than its own sending."""
        is_capped = other.op == SNAPSHOT and self.emitted_ns
        return min(self.made_ms, self.emitted_ns // 10**6) if is_capped else self.made_ms


_FACTS = [field.name for field in fields(Version)][:-2]


def versions_of(messages: pl.DataFrame) -> Iterator[Version]:
    """From the columns of `order.with_evidence`. They have row images if the frame has the bodies."""
    has_bodies = "tail" in messages.columns
    images: Iterable[tuple[Image | None, ...]] = _images(messages) if has_bodies else repeat((), messages.height)
    return (Version(*facts, *own) for facts, own in zip(messages.select(_FACTS).iter_rows(), images, strict=True))


def _images(messages: pl.DataFrame) -> Iterator[tuple[Image | None, ...]]:
    partial = messages["partial"] if "partial" in messages.columns else repeat(False, messages.height)
    for (head, tail), is_partial in zip(events.heads_and_tails(messages), partial, strict=True):
        envelope = None if is_partial or not tail else read_envelope(head, tail)
        yield (_image(envelope.before), _image(envelope.after)) if envelope else (None, None)


def _image(text: msgspec.Raw) -> Image | None:
    try:
        values = _decode_image(text) or {}
    except msgspec.DecodeError:
        return None
    return {name.lower(): _comparable(value) for name, value in values.items()}


def _comparable(value: Any) -> Any:
    if isinstance(value, dict | list):
        return repr(value)
    return (hash(value),) if isinstance(value, str) and len(value) > _LONG_VALUE else value


def _sign(one: Any, other: Any) -> int:
    return int(one > other) - int(one < other)
