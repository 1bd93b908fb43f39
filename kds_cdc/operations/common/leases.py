"""The leases that keep an operation and the pipeline from changing the same data at once."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager

from kds_cdc.backends import Backends
from kds_cdc.backends.state.leases import Lease

MAINTENANCE = "/maintenance"
"""Held by housekeeping, erasures, removals and moves. Each deletes objects, so no two may overlap."""


def holding(backends: Backends, name: str) -> AbstractContextManager[Lease]:
    """Wait for one lease, and hold it."""
    return backends.state.leases.hold([name], backends.settings.lease_seconds, wait=True)


def in_turn(backends: Backends, tenant_ids: Iterable[str]) -> AbstractContextManager[Iterator[Lease]]:
    """Leases that together cover these tenants. Each is on the tenants that are free at that moment."""
    return backends.state.leases.in_turn(tenant_ids, backends.settings.lease_seconds)
