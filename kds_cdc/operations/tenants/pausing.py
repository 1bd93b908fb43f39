"""Pausing a tenant stops every layer below its RAW. Capture and promotion go on."""

from collections.abc import Sequence

from kds_cdc.backends import Backends
from kds_cdc.operations.common.leases import in_turn


def set_paused(backends: Backends, tenant_ids: Sequence[str], *, paused: bool, dry_run: bool = False) -> list[str]:
    """Returns the tenants that it changes. A pause returns once the work in flight has ended."""
    before = backends.state.tenants.paused()
    changed = [tenant_id for tenant_id in tenant_ids if (tenant_id in before) != paused]
    if not dry_run:
        backends.state.tenants.set_paused(changed, paused=paused)
        with in_turn(backends, tenant_ids if paused else ()) as leases:
            for lease in leases:
                lease.check()
    return changed
