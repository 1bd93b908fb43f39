"""The tenant mapping, and which tenants are paused or failing."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict, fields
from datetime import datetime, timedelta
from typing import NamedTuple

from sqlalchemy import delete, select, update

from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.tables import moves, order_hours, removed_stores, tenants
from kds_cdc.catalog.batches import now
from kds_cdc.catalog.tenants import Details, Tenant
from kds_cdc.errors import InputError

FIRST_RETRY_SECONDS = 15
LAST_RETRY_SECONDS = 1_800


class Failure(NamedTuple):
    error: str
    attempts: int
    retry_at: datetime


class Tenants:
    def __init__(self, database: Database) -> None:
        self._database = database

    def all(self) -> dict[str, Tenant]:
        query = select(tenants.c.tenant_id, tenants.c.company_id, tenants.c.database).order_by(tenants.c.tenant_id)
        return {row.tenant_id: Tenant(*row) for row in self._database.rows(query)}

    def details(self) -> dict[str, Details]:
        query = select(tenants.c.tenant_id, *(tenants.c[field.name] for field in fields(Details)))
        return {row[0]: Details(*row[1:]) for row in self._database.rows(query.order_by(tenants.c.tenant_id))}

    def set_details(self, details: Mapping[str, Details]) -> None:
        for tenant_id, own in details.items():
            self._change([tenant_id], **asdict(own))

    def by_database(self, tenant_ids: Iterable[str] | None = None) -> dict[str, list[str]]:
        """The given tenants, or all."""
        mapping, grouped = self.all(), defaultdict(list)
        for tenant_id in mapping if tenant_ids is None else tenant_ids:
            grouped[mapping[tenant_id].database].append(tenant_id)
        return dict(sorted(grouped.items()))

    def known(self, tenant_ids: Iterable[str] | None) -> list[str]:
        """The ids of tenants given by id or by name, or all for None. Raises `InputError` unless each is just one."""
        details, named = self.details(), defaultdict(list)
        for tenant_id, own in details.items():
            named[_folded(own.name) if own.name else None].append(tenant_id)
        found = []
        for given in details if tenant_ids is None else tenant_ids:
            matches = [given.lower()] if given.lower() in details else named[_folded(given)]
            if not matches:
                raise InputError(f"{given[:80]!r} is not a tenant. See `kds-cdc tenants list`.")
            if len(matches) > 1:
                raise InputError(
                    f"{len(matches)} tenants are named {given[:80]!r}. Give an id: {', '.join(matches[:5])}."
                )
            found += matches
        return list(dict.fromkeys(found))

    def labels(self) -> dict[str, str]:
        """How to show each tenant to a person."""
        return {one: f"{own.name} ({one})" if own.name else one for one, own in self.details().items()}

    def chosen(self, names: Collection[str], company_id: str | None) -> list[str]:
        """The named tenants, or all if none is named. With a company, only its own, of which there must be one."""
        mapping = self.all()
        chosen = [one for one in self.known(names or None) if company_id in (None, mapping[one].company_id)]
        if company_id is not None and not chosen:
            which = "None of those tenants" if names else "No tenant"
            raise InputError(f"{which} belongs to the company {company_id[:80]!r}. See `kds-cdc tenants list`.")
        return chosen

    def register(self, mapping: Iterable[Tenant], *, dry_run: bool = False) -> list[Tenant]:
        """Add tenants, and return those that are new. Nothing is added if one contradicts the mapping."""
        wanted = list(mapping)
        with self._database.transaction() as connection:
            before = self.all()
            if removed := self.removed().intersection(tenant.tenant_id for tenant in wanted):
                raise InputError(f"Store {min(removed)} has been removed for good, and cannot be registered again.")
            new = [tenant for tenant in dict.fromkeys(wanted) if tenant.tenant_id not in before]
            fresh = {"announced": False, "paused": False, "attempts": 0}
            self._database.upsert(tenants, [asdict(tenant) | fresh for tenant in new], replace=False)
            after = self.all()
            for tenant in wanted:
                if (stored := after[tenant.tenant_id]) != tenant:
                    raise InputError(
                        f"Store {stored.tenant_id} already has company {stored.company_id} and database"
                        f" {stored.database}. To correct that, use `kds-cdc tenants move`."
                    )
            if dry_run:
                connection.rollback()
        return new

    def remap(self, tenant: Tenant) -> None:
        self._change([tenant.tenant_id], company_id=tenant.company_id, database=tenant.database)

    def start_move(self, leaves: Iterable[Tenant], destination: Tenant) -> None:
        """Record every company and database that the tenant may have data under until the move is finished."""
        self._database.upsert(moves, [asdict(one) | {"wanted": one == destination} for one in (*leaves, destination)])

    def finish_move(self, tenant_id: str) -> None:
        self._database.execute(delete(moves).where(moves.c.tenant_id == tenant_id))

    def unfinished_moves(self, *, destinations_only: bool = False) -> list[Tenant]:
        """What `start_move` has recorded: each moving tenant, once for each of its companies and databases."""
        rows = self._database.rows(select(moves))
        return [
            Tenant(row.tenant_id, row.company_id, row.database) for row in rows if row.wanted or not destinations_only
        ]

    def with_destinations(self) -> list[Tenant]:
        """Every tenant as it is registered, and again as an unfinished move will leave it."""
        return [*self.all().values(), *self.unfinished_moves(destinations_only=True)]

    def removed(self) -> set[str]:
        """The stores that have been removed for good."""
        return set(self._database.scalars(select(removed_stores.c.tenant_id)))

    def locations(self, tenant_id: str) -> list[Tenant]:
        """The store, once for each company and database that may hold its data. The registered one comes first."""
        known = [*self.all().values(), *self.unfinished_moves(), *self.unfinished_removals()]
        return [one for one in dict.fromkeys(known) if one.tenant_id == tenant_id]

    def remove(self, tenant_id: str, locations: Iterable[Tenant]) -> None:
        """Take a store out of the mapping for good, and record the places that must be emptied of it."""
        with self._database.transaction():
            given = (one for one in locations if one.tenant_id == tenant_id)
            own = [asdict(one) for one in dict.fromkeys([*given, *self.locations(tenant_id)])]
            self._database.upsert(removed_stores, [{"tenant_id": tenant_id, "locations": own}])
            for store in (tenants.c.tenant_id, moves.c.tenant_id, order_hours.c.store):
                self._database.execute(delete(store.table).where(store == tenant_id))

    def unfinished_removals(self) -> list[Tenant]:
        """Each removed store, once for each place that may still hold its data."""
        return [Tenant(**one) for own in self._database.scalars(select(removed_stores.c.locations)) for one in own]

    def finish_removal(self, tenant_id: str) -> None:
        self._database.execute(
            update(removed_stores).where(removed_stores.c.tenant_id == tenant_id).values(locations=[])
        )

    def unannounced(self) -> list[str]:
        return self._database.scalars(select(tenants.c.tenant_id).where(~tenants.c.announced))

    def announce(self, tenant_ids: Collection[str]) -> None:
        self._change(tenant_ids, announced=True)

    def paused(self) -> set[str]:
        return set(self._database.scalars(select(tenants.c.tenant_id).where(tenants.c.paused)))

    def set_paused(self, tenant_ids: Collection[str], *, paused: bool) -> None:
        self._change(tenant_ids, paused=paused)

    def failing(self) -> dict[str, Failure]:
        rows = self._database.rows(select(tenants).where(tenants.c.attempts > 0))
        return {row.tenant_id: Failure(row.error, row.attempts, row.retry_at) for row in rows}

    def record_attempts(self, succeeded: Collection[str], failed: Mapping[str, str]) -> None:
        before = self.failing()
        self._change(before.keys() & set(succeeded), error=None, attempts=0, retry_at=None)
        for tenant_id, error in failed.items():
            attempts = before[tenant_id].attempts if tenant_id in before else 0
            pause = timedelta(seconds=min(FIRST_RETRY_SECONDS << attempts, LAST_RETRY_SECONDS))
            self._change([tenant_id], error=error, attempts=attempts + 1, retry_at=now() + pause)

    def _change(self, tenant_ids: Collection[str], **values: object) -> None:
        if tenant_ids:
            chosen = self._database.among(tenants.c.tenant_id, tenant_ids)
            self._database.execute(update(tenants).where(chosen).values(**values))


def _folded(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
