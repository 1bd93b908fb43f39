"""Removing a store for good. The decision is landed first, so that a rebuild obeys it whatever the mapping says."""

from dataclasses import dataclass

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Failures, Observer
from kds_cdc.catalog.decisions import Decision
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.layers.landing_raw import landing
from kds_cdc.operations.common.leases import MAINTENANCE, holding
from kds_cdc.operations.privacy.completion import Completion
from kds_cdc.operations.privacy.search import Found
from kds_cdc.operations.tenants import locations
from kds_cdc.operations.tenants.pausing import set_paused


@dataclass(frozen=True)
class Plan:
    tenant_id: str
    locations: list[Tenant]
    rows: dict[str, int]
    """In each staging table."""
    objects: int
    bytes: int
    """In its folders of the lake."""


def plan(backends: Backends, store: str) -> Plan:
    """A store that is already removed can be named again, by its id, to finish what was interrupted."""
    tenants = backends.state.tenants
    tenant_id = store.lower() if store.lower() in tenants.removed() else tenants.known([store])[0]
    own = tenants.locations(tenant_id)
    objects = size = 0
    for prefix in dict.fromkeys(prefix for one in own for prefix in locations.prefixes(one)):
        for found in backends.lake.walk([prefix]):
            objects, size = objects + 1, size + found.size
    return Plan(tenant_id, own, _staged_rows(backends, own[0]) if own else {}, objects, size)


def remove(backends: Backends, planned: Plan, observer: Observer, reason: str) -> Failures:
    state = backends.state
    with holding(backends, MAINTENANCE) as lease:
        # Finishes earlier decisions, which the run below would skip.
        failures = Completion(backends, lease, observer).run()
        if planned.tenant_id in state.tenants.removed():
            return failures
        # Waits for its running jobs, since the decision deletes its batches.
        set_paused(backends, [planned.tenant_id], paused=True)
        decision = Decision(action="remove", subjects=1, reason=reason, removed=planned.locations)
        observer([landing.decide(backends, decision)])
        return Completion(backends, lease, observer).run(Found())


def _staged_rows(backends: Backends, tenant: Tenant) -> dict[str, int]:
    if not backends.warehouse.exists(tenant.database):
        return {}
    with backends.warehouse.read(tenant.database) as session:
        existing, own = session.tables(), f"WHERE tenant_id = {session.literal(tenant.tenant_id)}"
        present = [one for one in backends.catalog.entities.values() if one.staging_table in existing]
        return {one.name: session.rows(f"SELECT COUNT(*) FROM {one.staging_table} {own}")[0][0] for one in present}
