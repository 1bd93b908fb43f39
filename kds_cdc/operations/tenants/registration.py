"""Registering tenants, and changing their details."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from kds_cdc.backends.state import State
from kds_cdc.catalog.tenants import Details, Tenant


@dataclass(frozen=True)
class Sheet:
    tenants: Mapping[Tenant, Mapping[str, Any]]
    """Each tenant, with those fields of `Details` that were given. Its other fields stay as they are."""
    ignored_columns: list[str] = field(default_factory=list)


class Registered(NamedTuple):
    new: list[Tenant]
    changed: list[str]
    """Known tenants whose details are now different."""


def register(state: State, sheet: Sheet, *, dry_run: bool = False) -> Registered:
    """Nothing changes if a tenant contradicts the mapping."""
    before = state.tenants.details()
    wanted = {
        tenant.tenant_id: replace(before.get(tenant.tenant_id, Details()), **given)
        for tenant, given in sheet.tenants.items()
    }
    changed = {tenant_id: new for tenant_id, new in wanted.items() if new != before.get(tenant_id, Details())}
    if dry_run:
        new = state.tenants.register(sheet.tenants, dry_run=True)
    else:
        with state.transaction():
            new = state.tenants.register(sheet.tenants)
            state.describe_tenants(changed)
    return Registered(new, [tenant_id for tenant_id in changed if tenant_id in before])
