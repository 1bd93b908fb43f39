"""The kitchens' figures for one period, across all databases."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import accumulate
from typing import Any, NamedTuple

from kds_cdc.backends import Backends
from kds_cdc.backends.warehouse import Session
from kds_cdc.catalog.batches import now
from kds_cdc.errors import InputError
from kds_cdc.operations.common import warehouse_rows
from kds_cdc.support import sql
from kds_cdc.support.migration import FORMAT_VERSION
from kds_cdc.support.warehouse_tables import FORMAT

_ORDERS = "curated.kitchen_orders"
_HOUR = "CAST(EXTRACT(HOUR FROM created_at_local) AS INTEGER)"


@dataclass
class Tickets:
    """How many orders took each ticket time, or None if unfinished. Counts add up across databases, unlike medians."""

    by_seconds: Counter[int | None] = field(default_factory=Counter)

    @property
    def orders(self) -> int:
        return self.by_seconds.total()

    @property
    def finished(self) -> list[tuple[int, int]]:
        return sorted((seconds, count) for seconds, count in self.by_seconds.items() if seconds is not None)

    def percentile(self, share: float) -> float | None:
        """Interpolated, as in the views."""
        if not (finished := self.finished):
            return None
        ends = list(accumulate(count for _, count in finished))
        place = share * (ends[-1] - 1)
        low, high = (finished[bisect_right(ends, min(at, ends[-1] - 1))][0] for at in (int(place), int(place) + 1))
        return low + (high - low) * (place % 1)

    @property
    def median(self) -> float | None:
        return self.percentile(0.5)

    @property
    def p90(self) -> float | None:
        return self.percentile(0.9)


class Rate(NamedTuple):
    """So many cases out of so many, such as late tickets out of finished ones."""

    cases: int = 0
    of: int = 0

    @property
    def share(self) -> float | None:
        return self.cases / self.of if self.of else None

    def without(self, part: Rate) -> Rate:
        return Rate(self.cases - part.cases, self.of - part.of)

    @staticmethod
    def total(parts: Collection[Rate]) -> Rate:
        return Rate(*map(sum, zip(*parts, strict=True)))


@dataclass(frozen=True, slots=True)
class Measures:
    """The performance views' measures, for one group of a store's tickets."""

    orders: int = 0
    late: Rate = field(default_factory=Rate)
    median: float | None = None
    p90: float | None = None
    voided_orders: int = 0
    voided_items: int = 0


@dataclass
class Line:
    """A store's whole orders, or the parts of them that one station made, each timed until it was prepared."""

    station: str | None = None
    """The name that the store gave the station, if any."""
    label: str = "Whole orders"
    overall: Measures = field(default_factory=Measures)
    by_hour: dict[int, Measures] = field(default_factory=dict)


@dataclass
class Store:
    tenant_id: str
    company_id: str
    name: str
    region: str | None
    whole: Line = field(default_factory=Line)
    stations: dict[str | None, Line] = field(default_factory=dict)
    by_day: dict[date, Measures] = field(default_factory=dict)
    recalled_orders: int = 0
    share_complete: float | None = None

    @property
    def voided(self) -> Rate:
        return Rate(self.whole.overall.voided_orders, self.whole.overall.voided_orders + self.whole.overall.orders)

    @property
    def recalled(self) -> Rate:
        return Rate(self.recalled_orders, self.whole.overall.orders)

    @property
    def unfinished(self) -> Rate:
        return Rate(self.whole.overall.orders - self.whole.overall.late.of, self.whole.overall.orders)


@dataclass
class Kitchens:
    first_day: date
    last_day: date
    stores: dict[str, Store]
    """Every store in the report's scope, with or without orders."""
    overall: Tickets = field(default_factory=Tickets)
    by_day: dict[date, Tickets] = field(default_factory=lambda: defaultdict(Tickets))
    by_hour: dict[int, Tickets] = field(default_factory=lambda: defaultdict(Tickets))

    @property
    def active(self) -> list[Store]:
        """The stores with an order in the period, the greatest share of late tickets first."""
        stores = (store for store in self.stores.values() if store.voided.of)
        return sorted(stores, key=lambda store: (-(store.whole.overall.late.share or 0), store.name))


def measure(backends: Backends, tenant_ids: Collection[str] | None, days: int) -> Kitchens | None:
    """The period ends on the last day that has an order."""
    tomorrow = now().date() + timedelta(days=1)
    if (last_day := newest(backends, tenant_ids, "business_date", f"DATE '{tomorrow}'")) is None:
        return None
    kitchens = Kitchens(last_day - timedelta(days=days - 1), last_day, _stores(backends, tenant_ids))
    for session, own in databases(backends, kitchens.stores):
        period = f"business_date BETWEEN DATE '{kitchens.first_day}' AND DATE '{last_day}' AND {own}"
        _add_totals(kitchens, session, period)
        _add_stores(kitchens.stores, session, period, backends.settings.ticket_target_seconds)
        complete = f"SELECT tenant_id, share_complete FROM curated.store_completeness WHERE {own}"
        for tenant_id, share in session.rows(complete):
            kitchens.stores[tenant_id].share_complete = share
    kitchens.first_day = min(kitchens.by_day, default=last_day)
    return kitchens


def newest(backends: Backends, tenant_ids: Collection[str] | None, column: str, present: str) -> Any:
    """The orders' latest date or time, or None. A till with a wrong clock must not move it into the future.

    If every order is after `present`, as in a simulated feed, there is no better clock than theirs.
    """
    latest = f"SELECT MAX(CASE WHEN {column} <= {present} THEN {column} END), MAX({column}) FROM {_ORDERS}"
    found = [session.rows(f"{latest} WHERE {own}")[0] for session, own in databases(backends, tenant_ids)]
    return max([past for past, _ in found if past] or [last for _, last in found if last], default=None)


def databases(backends: Backends, tenant_ids: Collection[str] | None) -> Iterator[tuple[Session, str]]:
    """A session on each database, with the SQL condition for its own tenants, since a moving tenant can be in two."""
    mapped = backends.state.tenants.by_database(tenant_ids)
    for database, session in warehouse_rows.sessions(backends, [one for own in mapped.values() for one in own]):
        if session.rows(f"SELECT 1 FROM {FORMAT.name} WHERE version < {FORMAT_VERSION}"):
            raise InputError(
                f"Database {database} has not been migrated to this release. Resume its tenants if they are paused,"
                " and use `kds-cdc run` first."
            )
        yield session, f"tenant_id IN ({session.literals(mapped[database])})"


def _stores(backends: Backends, tenant_ids: Collection[str] | None) -> dict[str, Store]:
    """A store is called by its name, by its id if it has none, and by both if another has the same name."""
    mapping, details = backends.state.tenants.all(), backends.state.tenants.details()
    names = {one: details[one].name or one for one in (mapping if tenant_ids is None else tenant_ids)}
    uses = Counter(names.values())
    return {
        one: Store(one, mapping[one].company_id, name if uses[name] == 1 else f"{name} ({one})", details[one].region)
        for one, name in names.items()
    }


def _add_totals(kitchens: Kitchens, session: Session, period: str) -> None:
    counted = f"ticket_seconds, COUNT(*) FROM {_ORDERS} WHERE NOT is_voided AND {period} GROUP BY 1, 2"
    for day, seconds, count in session.rows(f"SELECT business_date, {counted}"):
        kitchens.by_day[day].by_seconds[seconds] += count
        kitchens.overall.by_seconds[seconds] += count
    for hour, seconds, count in session.rows(f"SELECT {_HOUR}, {counted}"):
        if hour is not None:
            kitchens.by_hour[hour].by_seconds[seconds] += count


def _add_stores(stores: dict[str, Store], session: Session, period: str, target: int) -> None:
    measures = sql.render("kitchen/sql/views/measures", target=target)
    tickets = f"({sql.render('operations/report/station_times')}) AS tickets"

    def grouped(source: str, *keys: str) -> Iterator[tuple[Store, Any, Measures]]:
        groups = ", ".join(["tenant_id", *keys])
        result = session.query(f"SELECT {groups}, {measures} FROM {source} WHERE {period} GROUP BY {groups}")
        for row in result.rows:
            yield stores[row[0]], row[1 : len(keys) + 1], _measures(dict(zip(result.columns, row, strict=True)))

    for store, _, found in grouped(_ORDERS):
        store.whole.overall = found
    for store, (day,), found in grouped(_ORDERS, "business_date"):
        store.by_day[day] = found
    for store, (hour,), found in grouped(_ORDERS, _HOUR):
        if hour is not None:
            store.whole.by_hour[hour] = found
    for store, (number, name), found in grouped(tickets, "station", "station_name"):
        store.stations[number] = Line(name, name or (f"Station {number}" if number else "No station"), found)
    for store, (number, hour), found in grouped(tickets, "station", _HOUR):
        if hour is not None and number in store.stations:
            store.stations[number].by_hour[hour] = found
    recalled = f"SELECT tenant_id, COUNT(*) FROM {_ORDERS} WHERE recall_count > 0 AND NOT is_voided AND {period}"
    for tenant_id, count in session.rows(f"{recalled} GROUP BY 1"):
        stores[tenant_id].recalled_orders = count


def _measures(row: dict[str, Any]) -> Measures:
    late = Rate(row["finished_orders"] - row["orders_within_target"], row["finished_orders"])
    times = row["median_ticket_seconds"], row["p90_ticket_seconds"]
    return Measures(row["orders"], late, *times, row["voided_orders"], row["voided_items"] or 0)
