"""The landing objects that the state store knows of. Only their messages may be acknowledged.

Each receive has a row until compaction joins it with its neighbours. One row then stands for their whole range of ids.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, delete, func, insert, select, update

from kds_cdc.backends.state.counters import Counters
from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.tables import counters, landing_objects
from kds_cdc.catalog.batches import AFTER_ANY_ID, Batch, Layer, Status, time_of
from kds_cdc.catalog.messages import Origin

_EXTENT = ("rows", "bytes", "counts", "first_position", "last_position", "first_place", "last_place", "landed_at")
_landed = landing_objects.c
_IS_PENDING = _landed.promoted_by.is_(None)


@dataclass(kw_only=True)
class Landed(Batch):
    """`rows` and `bytes` are as they landed, whatever has been erased or dropped since."""

    last_id: str
    origin: Origin
    promoted_by: str | None = None

    @property
    def key(self) -> str:
        return next(iter(self.objects))

    @classmethod
    def joined(cls, parts: Sequence[Landed], objects: dict[str, int]) -> Landed:
        """One row that stands for all the parts, which have one origin and are given in order."""
        batch = Batch.following(parts, parts[0].id, Layer.LANDING_RAW)
        batch.status, batch.upstream_ids, batch.objects = Status.SUCCEEDED, [], objects
        for part in parts:
            batch.add(part.counts, part.rows, part.bytes)
        first_pass = min((part.promoted_by for part in parts if part.promoted_by), default=None)
        return cls(**vars(batch), last_id=parts[-1].last_id, origin=parts[0].origin, promoted_by=first_pass)


class Backlog(NamedTuple):
    rows: int
    bytes: int
    oldest: datetime | None


def hour_of(landing_id: str) -> str:
    """What the ids of one hour start with. Compaction never joins objects of different hours."""
    return landing_id[: len("20260101T00")]


class LandingObjects:
    def __init__(self, database: Database, counters: Counters) -> None:
        self._database, self._counters = database, counters

    def register(self, batch: Batch, origin: Origin, last_id: str | None = None) -> None:
        """Harmless to repeat: a rebuild can find an object just before its writer registers it."""
        with self._database.transaction():
            if self._database.upsert(landing_objects, [_row(batch, origin, last_id, True)], replace=False):
                self._counters.add("landed", batch.rows)

    def backlog(self) -> Backlog:
        query = select(func.sum(_landed.rows), func.sum(_landed.bytes), func.min(_landed.landed_at)).where(_IS_PENDING)
        rows, size, oldest = self._database.rows(query)[0]
        return Backlog(int(rows or 0), int(size or 0), oldest)

    def pending(self, limit: int) -> list[Landed]:
        """Oldest first, but operators' decisions before all else, so that a rebuild obeys them from the start."""
        is_control = _landed.origin == Origin.CONTROL.value
        return self._select(_IS_PENDING, is_control, limit=limit) + self._select(_IS_PENDING, ~is_control, limit=limit)

    def first_pending_id(self) -> str | None:
        found: str | None = self._database.scalars(select(func.min(_landed.id)).where(_IS_PENDING))[0]
        return found

    def last_pass(self) -> str:
        """The highest id among the passes that have promoted an object."""
        return self._database.scalars(select(func.max(_landed.promoted_by)))[0] or ""

    def between(self, since: datetime | None, until: datetime | None) -> list[Landed]:
        """Both ends are included. A joined row counts by its first message."""
        return self._select(_landed.landed_at.between(since or datetime.min, until or datetime.max))

    def oldest(self, limit: int) -> list[Landed]:
        return self._select(limit=limit)

    def newest(self, limit: int) -> list[Landed]:
        return self._select(order=_landed.id.desc(), limit=limit)

    def of_hour(self, hour: str) -> list[Landed]:
        return self._select(_is_in(hour))

    def hours(self, first: str = "", last: str = AFTER_ANY_ID) -> Iterator[list[Landed]]:
        """An hour at a time, from that of the id `first` through that of `last`. Compaction can go on meanwhile."""
        start, ends = hour_of(first), _landed.id < last + AFTER_ANY_ID
        while found := self._database.scalars(select(func.min(_landed.id)).where(_landed.id >= start, ends))[0]:
            yield self.of_hour(hour_of(found))
            start = hour_of(found) + AFTER_ANY_ID

    def get(self, ids: Collection[str]) -> list[Landed]:
        """The rows that stand for these ids, and perhaps for others too."""
        found = {one.id: one for one in self._select(self._database.among(_landed.id, ids))}
        joined: dict[str, list[Landed]] = {}
        for landing_id in set(ids) - found.keys():
            if (hour := hour_of(landing_id)) not in joined:
                joined[hour] = self._select(_is_in(hour), _landed.last_id.is_not(None))
            found |= {one.id: one for one in joined[hour] if one.id < landing_id <= one.last_id}
        return [found[landing_id] for landing_id in sorted(found)]

    def locations(self, ids: Collection[str]) -> dict[str, Landed]:
        """A row that stands for each id."""
        by_hour = defaultdict(list)
        for row in self.get(ids):
            by_hour[hour_of(row.id)].append(row)
        return {one: row for one in ids for row in by_hour[hour_of(one)] if row.id <= one <= row.last_id}

    def baseline_ids(self) -> list[str]:
        """Compaction never joins the rows of baselines, so each id has a row of its own."""
        return self._database.scalars(select(_landed.id).where(_landed.origin == Origin.BASELINE.value))

    def last_landed_at(self, origins: Collection[Origin]) -> datetime | None:
        query = select(_landed.landed_at, _landed.last_id).where(_landed.origin.in_([one.value for one in origins]))
        for landed_at, last_id in self._database.rows(query.order_by(_landed.landed_at.desc()).limit(1)):
            return time_of(last_id) if last_id else landed_at
        return None

    def message_totals(self) -> tuple[int, int]:
        """How many messages the objects were given, and how many were counted as landed, as of one moment."""
        counted = select(counters.c.value).where(counters.c.name == "landed").scalar_subquery()
        in_objects, landed = self._database.rows(select(func.sum(_landed.rows), counted))[0]
        return int(in_objects or 0), int(landed or 0)

    def mark_promoted(self, ids: Collection[str], batch_id: str) -> None:
        chosen = self._database.among(_landed.id, ids)
        self._database.execute(update(landing_objects).where(chosen).values(promoted_by=batch_id))

    def replace(self, old: Sequence[Landed], new: Sequence[Landed]) -> None:
        """Put rows for the same messages in the place of others."""
        removal = delete(landing_objects).where(self._database.among(_landed.id, (one.id for one in old)))
        with self._database.transaction():
            unreported = any(self._database.scalars(removal.returning(_landed.unreported)))
            rows = [_row(one, one.origin, one.last_id, unreported) | {"promoted_by": one.promoted_by} for one in new]
            self._database.execute(insert(landing_objects), rows)

    def resize(self, rows: Sequence[Landed], size: int) -> None:
        chosen = self._database.among(_landed.id, (one.id for one in rows))
        self._database.execute(update(landing_objects).where(chosen).values(size=size))

    def _select(
        self, *conditions: ColumnElement[bool], order: ColumnElement[Any] = _landed.id, limit: int | None = None
    ) -> list[Landed]:
        return [
            Landed(
                row.id,
                Layer.LANDING_RAW,
                None,
                Status.SUCCEEDED,
                objects={row.key: row.size},
                started_at=time_of(row.last_id) if row.last_id else row.landed_at,
                finished_at=row.landed_at,
                **{name: getattr(row, name) for name in _EXTENT},
                last_id=row.last_id or row.id,
                origin=Origin(row.origin),
                promoted_by=row.promoted_by,
            )
            for row in self._database.rows(select(landing_objects).where(*conditions).order_by(order).limit(limit))
        ]


def _is_in(hour: str) -> ColumnElement[bool]:
    return _landed.id.between(hour, hour + AFTER_ANY_ID)


def _row(batch: Batch, origin: Origin, last_id: str | None, unreported: bool) -> dict[str, Any]:
    ((key, size),) = batch.objects.items()
    row = {"id": batch.id, "last_id": None if last_id == batch.id else last_id, "key": key, "size": size}
    return row | {name: getattr(batch, name) for name in _EXTENT} | {"origin": origin.value, "unreported": unreported}
