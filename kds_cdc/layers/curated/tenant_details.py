"""Keeps `curated.tenants` in step with the state store."""

from collections.abc import Mapping
from dataclasses import asdict

from kds_cdc.backends.warehouse import Session
from kds_cdc.catalog.tenants import Details, Tenant
from kds_cdc.support.warehouse_tables import TENANTS


def write(session: Session, tenants: Mapping[str, Tenant], details: Mapping[str, Details]) -> set[str]:
    """Returns the tenants whose day now starts at another time, so that their business dates are out of date."""
    names = list(TENANTS.columns)
    found = session.rows(
        f"SELECT {', '.join(names)} FROM {TENANTS.name} WHERE tenant_id IN ({session.literals(tenants)})"
    )
    stored = {row[0]: dict(zip(names, row, strict=True)) for row in found}
    wanted = {
        tenant_id: {"tenant_id": tenant_id, "company_id": tenant.company_id, **asdict(details[tenant_id])}
        for tenant_id, tenant in tenants.items()
    }
    if outdated := {tenant_id: row for tenant_id, row in wanted.items() if row != stored.get(tenant_id)}:
        rows = (
            ", ".join("NULL" if row[name] is None else session.literal(row[name]) for name in names)
            for row in outdated.values()
        )
        session.execute(f"DELETE FROM {TENANTS.name} WHERE tenant_id IN ({session.literals(outdated)})")
        session.execute(f"INSERT INTO {TENANTS.name} ({', '.join(names)}) VALUES ({'), ('.join(rows)})")
    return {
        tenant_id
        for tenant_id, row in outdated.items()
        if row["day_starts_at"] != stored.get(tenant_id, asdict(Details()))["day_starts_at"]
    }
