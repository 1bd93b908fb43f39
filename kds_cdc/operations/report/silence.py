"""Stores that have stopped sending orders, judged by the other stores' newest order and by their own habits."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta

from kds_cdc.backends import Backends
from kds_cdc.backends.state.activity import HABIT_DAYS
from kds_cdc.catalog.batches import now
from kds_cdc.operations.health.habits import Gap, Slot
from kds_cdc.operations.report import figures
from kds_cdc.operations.report.figures import Store, databases


@dataclass(frozen=True)
class Silent:
    store: Store
    last_order: datetime
    """On the store's clock."""
    seconds: float
    missed_orders: float
    is_held: bool
    """The pipeline has paused the store or fails on it, so its kitchen may well be working."""


@dataclass(frozen=True)
class Silence:
    newest_order: datetime | None
    """At any store, in UTC. It stands for the present, so that a stopped feed does not make every store silent."""
    silent: list[Silent]
    dormant: list[Store]
    """The stores without an order for `HABIT_DAYS`: closed, or not yet sending."""


def find(backends: Backends, stores: Mapping[str, Store]) -> Silence:
    """Stores outside the report count towards the newest order, or a region that went silent as one would not show."""
    if (newest := figures.newest(backends, None, "created_at", f"TIMESTAMP '{now():%Y-%m-%d %H:%M:%S}'")) is None:
        return Silence(None, [], [])
    past = f"FROM curated.kitchen_orders WHERE created_at <= TIMESTAMP '{newest}'"
    local = "COALESCE(created_at_local, created_at)"
    recent = f"{past} AND created_at > TIMESTAMP '{newest - timedelta(days=HABIT_DAYS)}'"
    slot = ", ".join(f"CAST(EXTRACT({part} FROM {local}) AS INTEGER)" for part in ("DOW", "HOUR"))
    habits: dict[str, dict[Slot, int]] = defaultdict(dict)
    held = backends.state.tenants.paused() | backends.state.tenants.failing().keys()
    silent = []
    for session, own in databases(backends, stores):
        counts = f"SELECT tenant_id, {slot}, COUNT(*) {recent} AND {own} GROUP BY 1, 2, 3"
        for tenant_id, weekday, hour, count in session.rows(counts):
            habits[tenant_id][weekday, hour] = count
        spans = f"SELECT tenant_id, MIN({local}), MAX({local}), MAX(created_at) {recent} AND {own} GROUP BY 1"
        for tenant_id, first, last, last_in_utc in session.rows(spans):
            quiet = newest - last_in_utc
            if missed := Gap(first, last, last + quiet).missed_orders(habits[tenant_id]):
                silent.append(Silent(stores[tenant_id], last, quiet.total_seconds(), missed, tenant_id in held))
    silent.sort(key=lambda one: (-one.missed_orders, one.store.name))
    dormant = [store for tenant_id, store in stores.items() if tenant_id not in habits and not store.voided.of]
    return Silence(newest, silent, sorted(dormant, key=lambda store: store.name))
