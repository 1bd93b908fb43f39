"""Which of the export's files to read now.

A tenant's pointers are switched one by one, and a row can move from one day to another. So a tenant's pointers are read
again if one of its exports was switching them, or finished, meanwhile. An export that failed halfway through its
pointers had already written all its files, so those files are used for the days that it did not reach.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, timedelta
from posixpath import basename, dirname
from typing import NamedTuple

from kds_cdc.backends import Backends
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import Layer
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import KdsError, MissingObjectError, UnavailableError
from kds_cdc.support import interruptions, pointers

PATIENCE_SECONDS = 300
"""How long a reader waits for a worker that is switching a tenant's pointers."""
REPAIR = "`kds-cdc replay --from curated` writes the export again."
_POLL_SECONDS = 0.1
_DAYS_WITHOUT_LISTING = 31
"""Up to this many days, each pointer is asked for by key. A listing costs twelve GETs, and covers all of history."""
_S3_READERS = 32


class Day(NamedTuple):
    tenant: Tenant
    dt: date


@dataclass(frozen=True)
class Published:
    backends: Backends
    table: str
    since: date
    until: date
    wanted: Callable[[list[Day]], list[Day]]
    """Narrows the days further, before their pointers are read."""

    def files(self, tenant_ids: Collection[str]) -> dict[str, Day]:
        """Each file's day, by the file's key, in the order of tenants and days."""
        settled: dict[Day, list[str]] = {}
        waiting, deadline = set(tenant_ids), time.monotonic() + PATIENCE_SECONDS
        while True:
            named, waiting = self._read_pointers(waiting)
            settled |= {day: keys for day, keys in named.items() if day.tenant.tenant_id not in waiting}
            if not waiting:
                days = sorted(settled, key=lambda day: (day.tenant.tenant_id, day.dt))
                return {key: day for day in days for key in settled[day] if not key.startswith(lake.EMPTY_DAYS_PREFIX)}
            if time.monotonic() > deadline:
                raise UnavailableError(f"An export of tenant {min(waiting)} does not finish. See `kds-cdc status`.")
            time.sleep(_POLL_SECONDS)

    def _read_pointers(self, tenant_ids: set[str]) -> tuple[dict[Day, list[str]], set[str]]:
        """The files that the pointers name, and the tenants whose pointers may have changed while they were read."""
        state = self.backends.state
        before = self._last_exports(tenant_ids)
        days = self.wanted(self._days([one for one in state.tenants.all().values() if one.tenant_id in tenant_ids]))
        if self.backends.lake.is_remote:
            with ThreadPoolExecutor(_S3_READERS) as pool:
                named = dict(zip(days, pool.map(self._named, days), strict=True))
        else:
            named = {day: self._named(day) for day in days}
        unfinished, taken = self._unfinished(named), state.leases.taken()
        for tenant in (one for one in unfinished if one.tenant_id not in taken):
            named |= self._written(tenant, unfinished[tenant])
        switching = {one.tenant_id for one in unfinished} & (taken | state.leases.taken())
        after = self._last_exports(tenant_ids)
        return named, switching | {one for one in tenant_ids if before.get(one) != after.get(one)}

    def _unfinished(self, named: dict[Day, list[str]]) -> dict[Tenant, str]:
        """By tenant, the latest export that has switched one of these pointers and has not succeeded."""
        state = self.backends.state
        running, failed = state.batches.running(), interruptions.unfinished_exports(state)
        exports = {(day.tenant, _batch_of(keys[0])) for day, keys in named.items() if keys}
        latest = dict(sorted(exports, key=lambda export: (export[1] in running, export[1])))
        return {
            tenant: batch_id
            for tenant, batch_id in latest.items()
            if batch_id in running or (tenant.tenant_id in failed and not state.batches.has_succeeded(batch_id))
        }

    def _written(self, tenant: Tenant, batch_id: str) -> dict[Day, list[str]]:
        """What the pointers would name if this export had switched them all."""
        files = defaultdict(list)
        for key in (found.key for found in self.backends.lake.walk(lake.file_prefixes(tenant, self.table))):
            if lake.partition(key, "batch_id") == batch_id and not lake.is_draft(key):
                files[Day(tenant, date.fromisoformat(lake.partition(key, "dt")))].append(key)
        return {day: files[day] for day in self.wanted([day for day in files if self.since <= day.dt <= self.until])}

    def _last_exports(self, tenant_ids: Collection[str]) -> dict[str, str]:
        return {one: batch.id for one, batch in self.backends.state.batches.latest(Layer.EXPORT, tenant_ids).items()}

    def _days(self, tenants: Sequence[Tenant]) -> list[Day]:
        """The tenants' days in the period that may have a pointer."""
        if (count := (self.until - self.since).days + 1) <= _DAYS_WITHOUT_LISTING:
            return [Day(tenant, self.since + timedelta(n)) for tenant in tenants for n in range(count)]
        by_prefix = {lake.pointer_prefix(tenant, self.table): tenant for tenant in tenants}
        days = (
            Day(by_prefix[f"{dirname(dirname(found.key))}/"], date.fromisoformat(lake.partition(found.key, "dt")))
            for found in self.backends.lake.walk(list(by_prefix))
            if basename(found.key) == lake.POINTER_NAME
        )
        return [day for day in days if self.since <= day.dt <= self.until]

    def _named(self, day: Day) -> list[str]:
        store, place = self.backends.lake, (day.tenant, self.table, day.dt.isoformat())
        try:
            (keys,) = pointers.read(store, [lake.pointer_key(*place)])
        except MissingObjectError:
            return []
        folders = (lake.export_prefix(*place), lake.EMPTY_DAYS_PREFIX)
        if (
            not keys
            or len(set(keys)) < len(keys)
            or not all(key.startswith(folders) and "/../" not in key for key in keys)
        ):
            raise KdsError(f"The pointer {store.url(lake.pointer_key(*place))} is damaged. {REPAIR}")
        return keys


def _batch_of(key: str) -> str:
    return lake.partition(key, "batch_id") or basename(key).partition(".")[0]
