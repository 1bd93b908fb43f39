"""What has been heard from each store: its orders in each recent hour. Hours are of source time, counted from 1970."""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence

from sqlalchemy import delete, func, select, true

from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.notes import Notes
from kds_cdc.backends.state.tables import held, order_hours, tenants

HABIT_DAYS = 35
"""How many days of counts are kept. They run back from each store's last order, so a silent store keeps its counts."""
_PRESENT = "newest_change_hour"
_HELD_READ = 10_000
_STORE, _HOUR = order_hours.c.store, order_hours.c.hour

Orders = tuple[str, int, int]
"""A store, an hour and a count."""


class Activity:
    def __init__(self, database: Database) -> None:
        self._database, self._notes = database, Notes(database)

    def add(self, counts: Sequence[Orders]) -> None:
        """Only promotion calls this, and it has one writer at a time."""
        if not counts:
            return
        stores, hours, _ = map(set, zip(*counts, strict=True))
        before = {(store, hour): orders for store, hour, orders in self.orders(stores, hours)}
        rows = [{"store": store, "hour": hour, "orders": n + before.get((store, hour), 0)} for store, hour, n in counts]
        self._database.upsert(order_hours, rows)

        by_newest = defaultdict(list)
        for store, hour in {store: hour for store, hour, _ in sorted(counts) if (store, hour) not in before}.items():
            by_newest[min(hour, _wall_clock_hour())].append(store)
        for hour, own in by_newest.items():
            is_old = hour - 24 * HABIT_DAYS > _HOUR
            self._database.execute(delete(order_hours).where(self._database.among(_STORE, own), is_old))

    def present(self) -> int:
        """The hour of the newest change that the feed has streamed, or 0."""
        return int(self._notes.get(_PRESENT, 0))

    def advance(self, hour: int) -> None:
        """Raise `present` to this hour. It is lowered only if a source with a wrong clock has put it in the future."""
        if hour != (present := self.present()) and (hour > present or present > _wall_clock_hour() + 1):
            self._notes.put(_PRESENT, hour)

    def spans(self, until: int) -> list[tuple[str, int, int]]:
        """Each tenant that has had orders, with the first and last hour of them. Each end is one step in the index."""
        own = tenants.c.tenant_id == _STORE, until >= _HOUR
        ends = (select(end(_HOUR)).where(*own).scalar_subquery() for end in (func.min, func.max))
        return [tuple(row) for row in self._database.rows(select(tenants.c.tenant_id, *ends)) if row[1] is not None]

    def orders(self, stores: Collection[str], hours: Collection[int]) -> list[Orders]:
        among = self._database.among
        return list(
            map(tuple, self._database.rows(select(order_hours).where(among(_STORE, stores), among(_HOUR, hours))))
        )

    def stores_held(self, outcome: str, cause: str) -> list[str]:
        """The stores named by held messages of this outcome and cause. Only the oldest are read, to bound the time."""
        alike = held.c.counted == true(), held.c.outcome == outcome, held.c.cause == cause
        store = select(held.c.store).where(*alike).order_by(held.c.held_since).limit(_HELD_READ).subquery().c.store
        return sorted(self._database.scalars(select(store).where(store.is_not(None)).distinct()))


def _wall_clock_hour() -> int:
    return int(time.time() // 3600)
