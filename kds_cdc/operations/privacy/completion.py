"""Carries out erasures and removals, for the commands and for housekeeping. Any step can be repeated.

First it scrubs landing, from the first hour that may hold something to erase. It notes in the state store what each
tenant then needs, and scrubs the tenants. So a paused or failing tenant holds no other up, and is finished later
without reading landing again.
"""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta
from itertools import batched

import msgspec

from kds_cdc.backends import Backends
from kds_cdc.backends.state.landing import hour_of
from kds_cdc.backends.state.leases import PROMOTION, Lease
from kds_cdc.backends.state.rewrites import BEFORE_ANY_HOUR, Rewrite
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import AFTER_ANY_ID, Failures, Observer, id_at, now
from kds_cdc.catalog.messages import Origin
from kds_cdc.errors import KdsError, describe
from kds_cdc.layers.landing_raw import listing
from kds_cdc.layers.tenant_raw import promotion
from kds_cdc.operations.common.leases import holding, in_turn
from kds_cdc.operations.common.raw_zones import Zone
from kds_cdc.operations.privacy import in_tenants, search
from kds_cdc.operations.privacy.in_landing import Scrubber
from kds_cdc.operations.tenants import locations
from kds_cdc.scheduling.probe import stops_everyone
from kds_cdc.support import warehouse_tables
from kds_cdc.support.erased_rows import label

CHECKED_THROUGH = "erased_through"
"""The note with a landing id, before which no message should have anything left to erase."""
LANDING = "landing"
"""The key in `failures`, beside the tenants' ids, for a landing object that cannot be read."""
_NEXT_HOUR = "erase_from"
_DUE = "erasure_due/"
_UNFINISHED = "erasure_unfinished"
_DAMAGED = "erasure_damaged"
_REQUESTS = (Rewrite.RAW_VALUES, Rewrite.LOADED_VALUES)
_TENANTS_AT_ONCE = 50
_ROUNDS = 5
"""A round can find erased rows that have earlier messages, which takes another. Any more are left to the next run."""


class TenantWork(msgspec.Struct):
    """What must still be scrubbed for one tenant. It is stored as a note."""

    first_hour: str
    was_loaded: bool
    """False if the rows were already erased when they were loaded, so that only RAW has their values."""
    keys: dict[str, set[str]]
    """Of its erased rows, by table."""

    def including(self, other: TenantWork) -> TenantWork:
        keys = {name: self.keys.get(name, set()) | other.keys.get(name, set()) for name in {*self.keys, *other.keys}}
        return TenantWork(min(self.first_hour, other.first_hour), self.was_loaded or other.was_loaded, keys)


class Completion:
    def __init__(self, backends: Backends, lease: Lease, observer: Observer) -> None:
        """The caller holds `lease` on `MAINTENANCE`."""
        self._backends, self._state, self._lease, self._observer = backends, backends.state, lease, observer
        self.counts: Counter[str] = Counter()
        self.failures: Failures = {}

    def run(self, found: search.Found | None = None) -> Failures:
        """Returns the tenants that may still hold erased values.

        `found` has the rows of a new decision. The run then visits only the tenants of those rows, though it marks all
        earlier requests as done. So a run without `found` must come before the decision is landed.
        """
        state = self._state
        if found:  # before the rows are scrubbed, so that a search after a crash still finds the person's values
            self._scrub_mentions(found)
        has_decisions = any(one.origin is Origin.CONTROL for one in state.landing.pending(1))
        if not (has_decisions or state.decisions.erased() or state.tenants.removed()):
            return {}
        promotion.promote(self._backends, self._observer)
        self._retry_damaged_objects()
        is_first_run = state.notes.get(_NEXT_HOUR) is None
        starts_over = is_first_run or BEFORE_ANY_HOUR in state.rewrites.requested(Rewrite.LOADED_VALUES)
        if starts_over and not found and state.decisions.erased():
            found = self._search_again()
        for round_ in range(_ROUNDS):
            self._scrub_landing(None if round_ else found)
            self._scrub_tenants()
            if not state.rewrites.requested(Rewrite.LOADED_VALUES):
                break
        self._empty_removed_stores()
        promotion.promote(self._backends, self._observer)  # held messages that are now empty become ignored
        if damaged := state.notes.get(_DAMAGED):
            self.failures[LANDING] = (
                f"{self._backends.landing.url(damaged[0])} cannot be read, and may hold the values. Put it back from a"
                " backup, or delete it."
            )
        if self.failures:
            state.notes.put(_UNFINISHED, {"stores": sorted(self.failures), "error": self.failures[min(self.failures)]})
        else:
            state.notes.remove(_UNFINISHED)
        return self.failures

    def _retry_damaged_objects(self) -> None:
        """If a damaged landing object can be read again, scrub all of landing again: it may name any row."""
        zone, noted = Zone.landing(self._backends), self._state.notes.get(_DAMAGED, [])
        if sum(1 for key in noted for _ in zone.pieces([(key, 0)])):
            self._state.rewrites.request(Rewrite.LOADED_VALUES, [BEFORE_ANY_HOUR])
        if noted:
            self._state.notes.put(_DAMAGED, zone.damaged)

    def _search_again(self) -> search.Found:
        """Find every erased person's rows again, for an erasure that was interrupted or that release 0.1.0 made."""
        found = search.linked(self._backends, self._state.decisions.erased())
        with self._state.transaction():
            self._state.decisions.erase({label(entity): keys for entity, keys in found.rows.items()})
            self._state.rewrites.request(Rewrite.LOADED_VALUES, [BEFORE_ANY_HOUR])
        self._scrub_mentions(found)
        return found

    def _scrub_mentions(self, found: search.Found) -> None:
        """Take the person's values out of unreadable messages and those of undeclared tables."""
        hours = (one for name in sorted(found.hours_without_rows) for one in listing.hours(self._backends, name, name))
        scrubbed = Scrubber(self._backends, found).scrub(self._lease, hours, only_mentions=True)
        self.counts["messages_reduced"] += scrubbed.messages

    def _scrub_landing(self, found: search.Found | None) -> None:
        backends, state = self._backends, self._state
        requests = {task: state.rewrites.requested(task) for task in _REQUESTS}
        first = min(state.notes.get(_NEXT_HOUR, ""), *(min(own, default=AFTER_ANY_ID) for own in requests.values()))
        # The next run starts early enough to see objects still being written, and messages that have no store yet.
        started = now()
        pending = state.landing.first_pending_id() or AFTER_ANY_ID
        settled = started - timedelta(seconds=backends.settings.housekeeping_grace_seconds)
        hours = listing.hours(backends, first)
        scrubbed = Scrubber(backends, found).scrub(self._lease, hours, all_old_versions=any(requests.values()))
        self.counts["messages_reduced"] += scrubbed.messages
        if scrubbed.has_reduced_messages or requests[Rewrite.LOADED_VALUES] or not first:
            self.counts["inbox_copies_deleted"] += backends.queue.delete_copies()
        tenants = state.tenants.all().keys()
        is_everywhere = (scrubbed.lacks_objects and state.decisions.erased()) or (found and found.is_everywhere)
        stores = tenants if is_everywhere else scrubbed.rows.keys() & tenants
        due, was_loaded = self._due(), bool(requests[Rewrite.LOADED_VALUES])
        # Once promotion's lease is ours, no pass is still writing RAW from unscrubbed objects.
        with holding(backends, PROMOTION), state.transaction():
            self._lease.check()
            for store in stores:
                needs = TenantWork(first, was_loaded, dict(scrubbed.rows[store]))
                state.notes.put(_DUE + store, msgspec.to_builtins(needs.including(due.get(store, needs))))
            for task, seen in requests.items():
                state.rewrites.finish(task, seen)
            if scrubbed.damaged:
                state.notes.put(_DAMAGED, sorted({*scrubbed.damaged, *state.notes.get(_DAMAGED, [])}))
            state.notes.put(_NEXT_HOUR, hour_of(min(id_at(settled), pending)))
            state.notes.put(CHECKED_THROUGH, min(id_at(started), pending))

    def _scrub_tenants(self) -> None:
        backends, state, due = self._backends, self._state, self._due()
        tenants = state.tenants.all()
        state.notes.remove(*(_DUE + store for store in due.keys() - tenants.keys()))
        if due:
            in_tenants.scrub_raw(backends, self._lease, backends.lake.walk([lake.UNDELIVERED_PREFIX]))
            backends.lake.delete_old_versions([lake.UNDELIVERED_PREFIX])
        for database, own in state.tenants.by_database((due.keys() & tenants.keys()) - self.failures.keys()).items():
            for some in batched(own, _TENANTS_AT_ONCE, strict=False):
                with in_turn(backends, some) as leases:
                    for lease in leases:
                        self._scrub_leased(lease, database, {one: due[one] for one in lease.names})
            if any(due[one].was_loaded and one not in self.failures for one in own):
                self._wipe(database, own)
            finished = [one for one in own if one not in self.failures]
            state.notes.remove(*(_DUE + one for one in finished))
            self.counts["tenants_finished"] += len(finished)

    def _scrub_leased(self, lease: Lease, database: str, due: dict[str, TenantWork]) -> None:
        backends, state = self._backends, self._state
        tenants = state.tenants.all()
        for tenant_id, needs in due.items():
            with self._recording_failure([tenant_id]):
                erased_keys = in_tenants.scrub_raw(
                    backends, self._lease, in_tenants.raw_files(backends, tenants[tenant_id], needs.first_hour)
                )
                due[tenant_id] = needs.including(TenantWork(needs.first_hour, False, erased_keys))
        loaded = {one for one, needs in due.items() if needs.was_loaded}
        waiting = (one for one in loaded & state.tenants.paused() if any(due[one].keys.values()))
        self.failures |= dict.fromkeys(waiting, "It is paused. Resume it.")
        moving = {one.tenant_id for one in state.tenants.unfinished_moves()} & due.keys()
        self.failures |= dict.fromkeys(moving, "Its move has not finished. Repeat `kds-cdc tenants move`.")
        if active := loaded - state.tenants.paused():
            with self._recording_failure(active):
                keys = {one: due[one].keys for one in active}
                self.failures |= in_tenants.scrub_loaded(backends, lease, database, keys, self._observer)
        for tenant_id in due:
            with self._recording_failure([tenant_id]):
                backends.lake.delete_old_versions(locations.prefixes(tenants[tenant_id]))

    def _empty_removed_stores(self) -> None:
        removals = self._state.tenants.unfinished_removals()
        for tenant_id in sorted({one.tenant_id for one in removals}):
            own = [one for one in removals if one.tenant_id == tenant_id]
            with self._recording_failure([tenant_id]), holding(self._backends, tenant_id) as lease:
                for location in own:
                    locations.empty_database(self._backends, lease, location, with_fence=True)
                    locations.empty_folders(self._backends, lease, location, at_once=True)
                    self._wipe(location.database, [tenant_id])
                locations.delete_undelivered(self._backends, own[0])
                if tenant_id not in self.failures:
                    self._state.tenants.finish_removal(tenant_id)
                    self.counts["stores_removed"] += 1

    def _wipe(self, database: str, tenant_ids: Collection[str]) -> None:
        with self._recording_failure(tenant_ids):
            if self._backends.warehouse.exists(database):
                tables = [*warehouse_tables.data_tables(self._backends.catalog), warehouse_tables.TENANTS.name]
                self._backends.warehouse.wipe_deleted(database, tables)

    def _due(self) -> dict[str, TenantWork]:
        notes = self._state.notes.starting_with(_DUE)
        return {name.removeprefix(_DUE): msgspec.convert(value, TenantWork) for name, value in notes.items()}

    @contextmanager
    def _recording_failure(self, tenant_ids: Collection[str]) -> Iterator[None]:
        """Record an error as these tenants' failure, unless it would stop every tenant."""
        try:
            yield
        except KdsError as error:
            if stops_everyone(error):
                raise
            self.failures |= dict.fromkeys(tenant_ids, describe(error))
