"""A tenant, and the ids that may become part of an object key or a database name."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from kds_cdc.errors import InputError

_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_DATABASE = re.compile(r"[a-z][a-z0-9_]{0,62}")
"""Redshift allows 64 bytes and PostgreSQL 63."""


@dataclass(frozen=True)
class Tenant:
    tenant_id: str
    company_id: str
    database: str

    @classmethod
    def checked(cls, store_guid: str, company_id: str, database: str | None, template: str) -> Tenant:
        """Build a tenant from a person's input. `template` names the database when they gave none."""
        for name, value in (("store_guid", store_guid), ("company_id", company_id)):
            if not _ID.fullmatch(value) or ".." in value:
                raise InputError(
                    f"{name} {value[:80]!r} must be 1 to 64 letters, digits, dots, dashes or underscores,"
                    " and start with a letter or digit"
                )
        tenant_id = store_guid.lower()
        database = database or _filled(template, tenant_id, company_id)
        name = _database_name(database)
        if not _DATABASE.fullmatch(name):
            raise InputError(
                f"database {database[:80]!r} must be 1 to 63 letters, digits or underscores, and start with a letter"
            )
        return cls(tenant_id, company_id, name)

    @property
    def path(self) -> str:
        return f"company_id={self.company_id}/tenant_id={self.tenant_id}"

    def is_named_by(self, template: str) -> bool:
        """Whether its database is the one that the template gives it."""
        return self.database == _database_name(_filled(template, self.tenant_id, self.company_id))


@dataclass(frozen=True)
class Details:
    """What people know a tenant by, and how its days are counted. Unlike the mapping, they can change at any time."""

    name: str | None = None
    region: str | None = None
    time_zone: str | None = None
    """An IANA name."""
    day_starts_at: str = "00:00"
    """As HH:MM on the store's clock. What is created before it counts to the previous business date."""


class TemplateDatabases:
    """Keeps a template from putting tenants with different ids in one database.

    A database name ignores letter case, has `_` for each dot and dash, and does not show where one id ends and the next
    begins. The mapping does not record who named a database, so a registered tenant counts if the template would.
    """

    def __init__(self, template: str, registered: Iterable[Tenant]) -> None:
        self._template = template
        self._occupants: dict[str, list[Tenant]] = defaultdict(list)
        for tenant in registered:
            if tenant.is_named_by(template):
                self._occupants[tenant.database].append(tenant)

    def claim(self, tenant: Tenant) -> None:
        """For a tenant whose database the template has named. Raises `InputError` if other ids give that name too."""
        occupants = self._occupants[tenant.database]
        is_own = any(self._ids(one) == self._ids(tenant) for one in occupants)
        if not is_own and (others := [one for one in occupants if one.tenant_id != tenant.tenant_id]):
            raise InputError(
                f"store {tenant.tenant_id} of company {tenant.company_id} would share the database {tenant.database}"
                f" with store {others[0].tenant_id} of company {others[0].company_id}, because"
                " KDS_CDC_DATABASE_TEMPLATE turns their different ids into one name. Name a database for"
                f" {tenant.tenant_id}, with --database or in the sheet's database column"
            )
        occupants.append(tenant)

    def _ids(self, tenant: Tenant) -> list[str]:
        """The tenant's ids that the template uses."""
        return [getattr(tenant, name) for name in ("tenant_id", "company_id") if f"{{{name}}}" in self._template]


def _filled(template: str, tenant_id: str, company_id: str) -> str:
    return template.replace("{tenant_id}", tenant_id).replace("{company_id}", company_id)


def _database_name(text: str) -> str:
    return re.sub(r"[.-]", "_", text.lower())
