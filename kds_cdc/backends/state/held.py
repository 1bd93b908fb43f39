"""Waiting and quarantined messages. Releasing one makes it pending, and promotion then reads it from landing again."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, delete, func, literal_column, or_, select, true, update

from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.tables import held
from kds_cdc.catalog.messages import ROUTING_CAUSES, Cause, Outcome

if TYPE_CHECKING:
    import polars as pl

MessageId = tuple[str, int]
"""A landing id and an offset within it."""

IS_RELEASED = held.c.outcome == literal_column(f"'{Outcome.PENDING}'")
_AWAITS_ROUTE = held.c.cause.in_([cause.value for cause in ROUTING_CAUSES])
_ID = (held.c.landing_id, held.c.landing_offset)
_IS_MESSAGE = (held.c.landing_id == bindparam("id"), held.c.landing_offset == bindparam("offset"))


class HeldMessage(NamedTuple):
    """`tables.held` describes the fields."""

    landing_id: str
    landing_offset: int
    outcome: str
    cause: str
    detail: str | None
    table: str | None
    op: str | None
    key: str | None
    position: str | None
    store: str | None
    parent: str | None
    message_id: str | None
    group_id: str | None
    sequence_number: str | None
    bytes: int
    landed_at: datetime
    layer: str
    batch_id: str
    attempts: int
    attempted_at: datetime
    held_since: datetime
    counted: bool
    deduplicated: bool

    @property
    def id(self) -> MessageId:
        return self.landing_id, self.landing_offset


class HeldGroup(NamedTuple):
    outcome: str
    cause: str
    table: str | None
    messages: int
    first_landed_at: datetime
    last_landed_at: datetime


@dataclass(frozen=True)
class HeldFilter:
    """The counted messages that meet every condition given. An uncounted row stands for a promoted message."""

    outcome: Outcome | None = None
    messages: Sequence[MessageId] = ()
    causes: Sequence[str] = ()
    tables: Sequence[str] = ()
    stores: Sequence[str] = ()
    landed_since: datetime | None = None
    landed_until: datetime | None = None
    held_since: datetime | None = None
    """Matches this exact time. A redrive gives all its messages one time, by which they can be found again."""


class Held:
    def __init__(self, database: Database) -> None:
        self._database = database

    def add(self, rows: pl.DataFrame) -> None:
        """None of the messages may be held already."""
        self._database.append(held, rows)

    def remove(self, messages: Iterable[MessageId]) -> None:
        self._database.execute(delete(held).where(*_IS_MESSAGE), _parameters(messages))

    def remove_table(self, name: str) -> int:
        """Remove the messages of a table, in any database. Returns how many of them were counted."""
        is_foreign = (held.c.cause == Cause.OTHER_DATABASE.value) & held.c.table.endswith(f".{name}", autoescape=True)
        removal = delete(held).where((func.lower(held.c.table) == name) | is_foreign)
        with self._database.transaction():
            counted = self._database.execute(removal.where(held.c.counted.is_(True)))
            self._database.execute(removal)
        return counted

    def released(self, limit: int) -> list[HeldMessage]:
        return self._select(IS_RELEASED, limit=limit)

    def get(self, message: MessageId) -> HeldMessage | None:
        return next(iter(self._select(_is(message))), None)

    def with_key(self, key: str) -> list[HeldMessage]:
        return self._select(held.c.key == key, order=())

    def matching(self, chosen: HeldFilter, limit: int) -> list[HeldMessage]:
        """Oldest first."""
        return self._select(*_conditions(chosen), limit=limit)

    def unreadable(self, limit: int | None) -> list[HeldMessage]:
        """Quarantined messages whose key is not known, newest first. Those of unsupported tables are left out."""
        keyless = (held.c.outcome == Outcome.QUARANTINED.value, held.c.key.is_(None))
        is_supported = held.c.cause != Cause.UNSUPPORTED_TABLE.value
        return self._select(*keyless, is_supported, order=[held.c.landed_at.desc()], limit=limit)

    def ids(self, chosen: HeldFilter) -> list[MessageId]:
        return list(map(tuple, self._database.rows(select(*_ID).where(*_conditions(chosen)))))

    def row_keys(self, table: str) -> dict[MessageId, str]:
        """The key of each message of the table that has one."""
        query = select(*_ID, held.c.key).where(held.c.table == table, held.c.key.is_not(None))
        return {(landing_id, offset): key for landing_id, offset, key in self._database.rows(query)}

    def groups(self, chosen: HeldFilter) -> list[HeldGroup]:
        """The largest first."""
        by, landed_at = (held.c.outcome, held.c.cause, held.c.table), held.c.landed_at
        query = select(*by, func.count(), func.min(landed_at), func.max(landed_at)).where(*_conditions(chosen))
        return list(map(HeldGroup._make, self._database.rows(query.group_by(*by).order_by(func.count().desc(), *by))))

    def totals(self) -> list[tuple[str, str, int, datetime]]:
        """Each outcome and cause, with its count and earliest `held_since`. Unlike `groups`, it reads only an index."""
        by = held.c.outcome, held.c.cause
        query = select(*by, func.count(), func.min(held.c.held_since)).group_by(*by)
        is_held = held.c.counted == true(), held.c.outcome != Outcome.PENDING.value
        return list(map(tuple, self._database.rows(query.where(*is_held))))

    def within(self, landing_ids: Collection[str]) -> set[MessageId]:
        query = select(*_ID).where(self._database.among(held.c.landing_id, landing_ids))
        return set(map(tuple, self._database.rows(query)))

    def awaiting_route(self, keys: Collection[str]) -> set[tuple[str, str]]:
        """The table and key of each of these rows that has a message held only for lack of a tenant."""
        query = select(held.c.table, held.c.key).where(self._database.among(held.c.key, keys), _AWAITS_ROUTE)
        return set(map(tuple, self._database.rows(query))) if keys else set()

    def redrive(self, chosen: HeldFilter, moment: datetime) -> None:
        """Release messages, and start their wait again from `moment`."""
        self._release(*_conditions(chosen), held_since=moment)

    def release_causes(self, causes: Collection[str], tables: Collection[str] | None = None) -> int:
        """Release the counted messages with these causes, in the given tables or in all. Returns how many."""
        in_tables = [] if tables is None else [held.c.table.in_(list(tables))]
        return self._release(held.c.cause.in_(list(map(str, causes))), held.c.counted.is_(True), *in_tables)

    def release_messages(self, messages: Iterable[MessageId]) -> None:
        release = update(held).where(*_IS_MESSAGE).values(outcome=Outcome.PENDING.value)
        self._database.execute(release, _parameters(messages))

    def first_of_rows(self, keys: Collection[str]) -> list[str]:
        """The first landing id among the messages with these keys, if there is any."""
        query = select(func.min(held.c.landing_id)).where(self._database.among(held.c.key, keys))
        return list(filter(None, self._database.scalars(query)))

    def release_stores(self, stores: Collection[str]) -> None:
        self._release(self._database.among(held.c.store, stores), _AWAITS_ROUTE)

    def release_rows(self, table: str, keys: Collection[str], spared_cause: str | None = None) -> None:
        is_row = (self._database.among(held.c.key, keys), held.c.table == table)
        self._release(*is_row, _AWAITS_ROUTE, held.c.cause != spared_cause)

    def has_overdue(self, before: datetime) -> bool:
        return self._database.has_rows(select(held.c.landing_id).where(*_overdue(before)))

    def quarantine_overdue(self, before: datetime) -> None:
        self._database.execute(update(held).where(*_overdue(before)).values(outcome=Outcome.QUARANTINED.value))

    def _release(self, *conditions: ColumnElement[bool], **values: object) -> int:
        return self._database.execute(update(held).where(*conditions).values(outcome=Outcome.PENDING.value, **values))

    def _select(
        self, *conditions: ColumnElement[bool], order: Sequence[ColumnElement[Any]] = _ID, limit: int | None = None
    ) -> list[HeldMessage]:
        query = select(*held.c[HeldMessage._fields]).where(*conditions).order_by(*order).limit(limit)
        return list(map(HeldMessage._make, self._database.rows(query)))


def _conditions(chosen: HeldFilter) -> list[ColumnElement[bool]]:
    equal = (held.c.outcome, chosen.outcome), (held.c.held_since, chosen.held_since)
    listed = (held.c.cause, chosen.causes), (held.c.table, chosen.tables), (held.c.store, chosen.stores)
    found = [held.c.counted.is_(True), *(column == value for column, value in equal if value)]
    found += (column.in_(values) for column, values in listed if values)
    if chosen.landed_since or chosen.landed_until:
        found.append(held.c.landed_at.between(chosen.landed_since or datetime.min, chosen.landed_until or datetime.max))
    if chosen.messages:
        found.append(or_(*map(_is, chosen.messages)))
    return found


def _is(message: MessageId) -> ColumnElement[bool]:
    return (held.c.landing_id == message[0]) & (held.c.landing_offset == message[1])


def _overdue(before: datetime) -> tuple[ColumnElement[bool], ...]:
    return held.c.outcome == Outcome.WAITING.value, held.c.counted.is_(True), held.c.held_since < before


def _parameters(messages: Iterable[MessageId]) -> list[dict[str, Any]]:
    return [{"id": landing_id, "offset": offset} for landing_id, offset in messages]
