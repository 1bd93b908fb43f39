"""The kitchens' figures for one period, across all databases."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import accumulate
from typing import Any

from kds_cdc.backends import Backends
from kds_cdc.backends.warehouse import Session
from kds_cdc.catalog.batches import now
from kds_cdc.operations.common import warehouse_rows
from kds_cdc.support import sql


@dataclass
class Tickets:
    """Live orders by ticket time, or None if unfinished. Counts add up across databases, which medians do not."""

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


@dataclass
class Kitchens:
    first_day: date
    last_day: date
    overall: Tickets = field(default_factory=Tickets)
    by_day: dict[date, Tickets] = field(default_factory=lambda: defaultdict(Tickets))
    by_hour: dict[int | None, Tickets] = field(default_factory=lambda: defaultdict(Tickets))
    by_station: dict[str | None, Tickets] = field(default_factory=lambda: defaultdict(Tickets))
    stores: list[dict[str, Any]] = field(default_factory=list)
    """The views' measures over the whole period, with `share_complete`."""

    def total(self, measure: str) -> int:
        return sum(store[measure] for store in self.stores)


def measure(backends: Backends, tenant_ids: Collection[str] | None, days: int) -> Kitchens | None:
    """The period ends on the last day that has an order. A till with a wrong clock must not move it."""
    tomorrow = now().date() + timedelta(days=1)
    newest = f"SELECT MAX(business_date) FROM curated.kitchen_orders WHERE business_date <= DATE '{tomorrow}'"
    last_days = [
        session.rows(newest + _own(session, tenant_ids))[0][0]
        for _, session in warehouse_rows.sessions(backends, tenant_ids)
    ]
    if (last_day := max(filter(None, last_days), default=None)) is None:
        return None
    kitchens = Kitchens(last_day - timedelta(days=days - 1), last_day)
    for _, session in warehouse_rows.sessions(backends, tenant_ids):
        _add(kitchens, session, _own(session, tenant_ids), backends.settings.ticket_target_seconds)
    for tickets in kitchens.by_day.values():
        kitchens.overall.by_seconds.update(tickets.by_seconds)
    kitchens.first_day = min(kitchens.by_day, default=last_day)
    return kitchens


def _own(session: Session, tenant_ids: Collection[str] | None) -> str:
    return "" if tenant_ids is None else f" AND tenant_id IN ({session.literals(tenant_ids)})"


def _add(kitchens: Kitchens, session: Session, own: str, target: int) -> None:
    period = f"business_date BETWEEN DATE '{kitchens.first_day}' AND DATE '{kitchens.last_day}'{own}"
    orders = "curated.kitchen_orders"
    dimensions: list[tuple[dict[Any, Tickets], str, str]] = [
        (kitchens.by_day, "business_date", orders),
        (kitchens.by_hour, "CAST(EXTRACT(HOUR FROM created_at_local) AS INTEGER)", orders),
        (kitchens.by_station, "station", f"({sql.render('views/station_tickets')}) AS tickets"),
    ]
    for groups, value, source in dimensions:
        query = (
            f"SELECT {value}, ticket_seconds, COUNT(*) FROM {source} WHERE NOT is_deleted AND {period} GROUP BY 1, 2"
        )
        for group, seconds, count in session.query(query).rows:
            groups[group].by_seconds[seconds] += count
    completeness = session.rows(f"SELECT tenant_id, share_complete FROM curated.store_completeness WHERE TRUE{own}")
    complete = dict(map(tuple, completeness))
    measures = sql.render("views/measures", target=target)
    result = session.query(f"SELECT tenant_id, company_id, {measures} FROM {orders} WHERE {period} GROUP BY 1, 2")
    for row in result.rows:
        kitchens.stores.append(dict(zip(result.columns, row, strict=True), share_complete=complete.get(row[0])))
