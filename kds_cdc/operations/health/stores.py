"""Stores that have stopped sending orders, or have never sent anything.

The time of the feed's newest change is taken as the present, so that a stopped feed does not make every store silent.
"""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from kds_cdc.backends.state import State
from kds_cdc.catalog.batches import Layer
from kds_cdc.operations.health.habits import Gap, Slot, slot

_LONGEST_DAYS_OFF = timedelta(hours=72)
"""From closing until opening, over two days off. In a store's first week, its days off are not known yet."""


@dataclass(frozen=True)
class Silent:
    tenant_id: str
    label: str
    hours: int
    """Whole hours without an order."""
    missed_orders: int


@dataclass(frozen=True)
class Stores:
    silent: list[Silent]
    """The most recently fallen silent first."""
    never_heard: dict[str, str]
    """Labels by id. It is empty until some store has been heard from."""


def measure(state: State, with_held_messages: Collection[str]) -> Stores:
    """Paused stores are left out, so that pausing one that has closed ends its finding."""
    labels, left_out = state.tenants.labels(), state.tenants.paused() | state.tenants.removed()
    watched = {tenant_id: label for tenant_id, label in labels.items() if tenant_id not in left_out}
    heard = {one for one, position in state.checkpoints.positions(Layer.TENANT_RAW, labels).items() if position}
    never_heard = watched.keys() - heard - {*with_held_messages, *state.tenants.unannounced()} if heard else set()
    return Stores(_silent(state, watched), {tenant_id: watched[tenant_id] for tenant_id in sorted(never_heard)})


def _silent(state: State, labels: dict[str, str]) -> list[Silent]:
    """At night every store has a gap. Stores with the same gap share one query, which reads only the hours compared."""
    present, details = state.activity.present(), state.tenants.details()
    alike = defaultdict(list)
    for tenant_id, first, last in state.activity.spans(present):
        if tenant_id in labels and present - last > 2:
            alike[details[tenant_id].time_zone, first, last].append(tenant_id)
    silent = []
    for (zone, first, last), tenant_ids in alike.items():
        gap = Gap(_local(first, zone), _local(last, zone), _local(present, zone), _LONGEST_DAYS_OFF)
        wanted = gap.compared_with
        slots = {hour: own for hour in range(first, last + 1) if (own := slot(_local(hour, zone))) in wanted}
        habits: dict[str, Counter[Slot]] = defaultdict(Counter)
        for tenant_id, hour, orders in state.activity.orders(tenant_ids, slots):
            habits[tenant_id][slots[hour]] += orders
        for tenant_id, habit in habits.items():
            if missed := gap.missed_orders(habit):
                silent.append(Silent(tenant_id, labels[tenant_id], present - last - 1, round(missed)))
    return sorted(silent, key=lambda one: (one.hours, one.label))


def _local(hour: int, zone: str | None) -> datetime:
    return datetime.fromtimestamp(hour * 3600, ZoneInfo(zone) if zone else UTC).replace(tzinfo=None)
