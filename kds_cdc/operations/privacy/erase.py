"""Erasing a customer's personal fields from load files, the warehouse and the export.

The decision is landed first, so that it outlives the state store. Every later step is safe to repeat.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import Failures, Layer, Observer
from kds_cdc.catalog.decisions import Decision
from kds_cdc.catalog.entities import MAX_GUID_LENGTH
from kds_cdc.errors import InputError
from kds_cdc.kitchen.entities import CUSTOMERS, ORDERS
from kds_cdc.layers.landing_raw import landing
from kds_cdc.layers.tenant_raw import promotion
from kds_cdc.layers.tenant_raw.erasure import orders_naming
from kds_cdc.operations.common import tenant_raw
from kds_cdc.operations.common.turns import in_turn
from kds_cdc.scheduling.replay import replay
from kds_cdc.support import batching

_HELD_AT_ONCE = 20_000


@dataclass(frozen=True)
class Erasure:
    customers: list[str]
    orders: list[str]
    """Every order that has ever named one of them."""
    tenants: list[str]
    """Every tenant that has ever held one of those rows."""
    searched_to: int
    """The last tenant RAW batch before the search. Promotion has one writer, so later ones have higher numbers."""


def plan(backends: Backends, guids: Collection[str], *, even_if_unknown: bool = False) -> Erasure:
    customers = sorted({guid.strip().lower() for guid in guids})
    if not all(0 < len(guid) <= MAX_GUID_LENGTH and guid.isprintable() for guid in customers):
        raise InputError(f"A customer's guid has 1 to {MAX_GUID_LENGTH} printable characters.")
    unknown = set(customers).difference(backends.state.decisions.erased())
    unknown.difference_update(backends.state.index.latest(CUSTOMERS.name, "key", pl.Series(customers))["key"])
    orders, searched_to = set(), backends.state.history.last_promotion()
    for events in _order_events(backends):
        orders.update(naming := orders_naming(events, customers))
        unknown = {guid for guid in unknown if not (naming and orders_naming(events, [guid]))}
    if unknown and not even_if_unknown:
        raise InputError(
            f"No customer or order has the customer guid {min(unknown)}, so nothing was erased. Check it, dashes"
            " included. To erase a customer whose rows are yet to be promoted, give --even-if-unknown."
        )
    return Erasure(customers, sorted(orders), sorted(_holders(backends, customers, orders)), searched_to)


def erase(backends: Backends, planned: Erasure, observer: Observer, reason: str | None = None) -> Failures:
    """The tenants that fail still hold the values, until this is repeated."""
    _record(backends, planned, observer, reason)
    # From here on promotion looks out for these customers. It did not for what it took while we planned.
    found = _brought_up_to_date(backends, planned)
    if found.orders != planned.orders:
        _record(backends, found, observer, reason)

    paused = backends.state.tenants.paused().intersection(found.tenants)
    active = [tenant_id for tenant_id in found.tenants if tenant_id not in paused]
    failures = replay(backends, Layer.TENANT_RAW, observer, tenants=active) if active else {}
    paused |= backends.state.tenants.paused().intersection(active)
    _delete_strays(backends, set(active) - failures.keys())
    backends.state.garbage.collect(backends.lake)
    # A replay reaches only the tenant's present database and folders.
    moving = {one.tenant_id for one in backends.state.tenants.unfinished_moves()}.intersection(found.tenants)
    failures |= dict.fromkeys(moving, "Its move has not finished. Repeat `kds-cdc tenants move`, and erase again.")
    return failures | dict.fromkeys(paused, "It is paused. Resume it, and erase again.")


def _record(backends: Backends, erasure: Erasure, observer: Observer, reason: str | None) -> None:
    guids = erasure.customers + erasure.orders
    decision = Decision(action="erase", subjects=len(guids), reason=reason, erased=guids)
    observer([landing.decide(backends, decision)])
    promotion.promote(backends, observer)


def _brought_up_to_date(backends: Backends, planned: Erasure) -> Erasure:
    """Reads only what has been promoted since, unless that has a new order, whose history can lie anywhere."""
    customers, after = planned.customers, planned.searched_to
    named = {key for events in _order_events(backends, after) for key in orders_naming(events, customers)}
    if named.difference(planned.orders):
        return plan(backends, customers, even_if_unknown=True)
    return replace(planned, tenants=sorted(_holders(backends, customers, planned.orders, after).union(planned.tenants)))


def _holders(backends: Backends, customers: Collection[str], orders: Collection[str], after: int = 0) -> set[str]:
    holders = set[str]()
    for entity, keys in ((CUSTOMERS, customers), (ORDERS, orders)):
        for records in tenant_raw.records(backends, entity, after=after) if keys else ():
            holders.update(records.filter(pl.col("key").is_in(list(keys)))["tenant_id"])
    return holders


def _order_events(backends: Backends, after: int = 0) -> Iterator[pl.DataFrame]:
    """Held messages come first, since one that is released meanwhile goes to tenant RAW."""
    for some in batching.within(sorted(backends.state.held.row_keys(ORDERS.name)), _HELD_AT_ONCE, lambda _: 1):
        yield landing.read_messages(backends, some)
    yield from tenant_raw.records(backends, ORDERS, after=after)


def _delete_strays(backends: Backends, tenant_ids: Collection[str]) -> None:
    """Load files that no batch names, such as those of a worker that was killed, or of a state store that was lost."""
    state = backends.state
    with in_turn(backends, tenant_ids) as leases:
        for lease in leases:
            tenants = state.tenants.all()
            listed = {
                found.key for found in backends.lake.walk([lake.load_prefix(tenants[one]) for one in lease.names])
            }
            named = {key for batch in state.batches.kept(Layer.NORMALIZED_LOAD, lease.names) for key in batch.objects}
            lease.check()
            backends.lake.delete(listed - named)
