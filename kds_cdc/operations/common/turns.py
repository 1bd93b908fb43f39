"""The leases under which an operation takes turns with the pipeline."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager

from kds_cdc.backends import Backends
from kds_cdc.backends.state.leases import Lease

MAINTENANCE = "/maintenance"
"""Housekeeping and moves both delete objects, and so never overlap."""


def holding(backends: Backends, name: str) -> AbstractContextManager[Lease]:
    return backends.state.leases.hold([name], backends.settings.lease_seconds, wait=True)


def in_turn(backends: Backends, tenant_ids: Iterable[str]) -> AbstractContextManager[Iterator[Lease]]:
    return backends.state.leases.in_turn(tenant_ids, backends.settings.lease_seconds)
