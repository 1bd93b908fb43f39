"""Checks of the stored objects themselves."""

from collections.abc import Iterator
from datetime import datetime
from itertools import chain

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.state.landing import hour_of
from kds_cdc.catalog.batches import AFTER_ANY_ID, Batch, Window
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import ObjectsDeniedError
from kds_cdc.layers.landing_raw import listing
from kds_cdc.operations.common import tenant_raw
from kds_cdc.operations.common.raw_zones import Zone
from kds_cdc.operations.privacy import in_tenants
from kds_cdc.operations.privacy.completion import CHECKED_THROUGH
from kds_cdc.operations.privacy.in_landing import Scrubber
from kds_cdc.operations.proof.checks.result import Fault, Findings
from kds_cdc.scheduling.replay_sources import span
from kds_cdc.support import lost_objects
from kds_cdc.support.erased_rows import ErasedRows
from kds_cdc.support.lost_objects import Lost

_STILL_THERE = "still has values that were to be erased"
_UNREADABLE = "cannot be read, so nothing shows what it holds"


def raw_objects_exist(backends: Backends, since: datetime | None) -> Findings:
    """The missing objects are also recorded, so that `status` reports them."""
    found, all_lost = Findings(), Lost([], [])
    of_landing = ((hour, list[Batch]()) for hour in backends.state.landing.hours(*span(Window(since))))
    for rows, batches in chain(of_landing, (([], some) for some in tenant_raw.kept(backends, since))):
        lost = lost_objects.among(backends, rows, batches)
        found.checked += len(rows) + len(batches)
        found.add(Fault(None, backends.landing.url(key), "is missing") for key in lost.landing)
        found.add(
            Fault(one, backends.lake.url(key), "is missing, damaged or out of reach") for one, key in lost.tenant_raw
        )
        all_lost = all_lost.including(lost)
    lost_objects.remember(backends, all_lost, is_all=since is None)
    return found


def files_are_erased(backends: Backends, since: datetime | None) -> Findings:
    """What has landed since the last erasure or housekeeping is not yet due."""
    state, found = backends.state, Findings()
    if not (state.decisions.erased() or state.tenants.removed()):
        return found
    first, is_due = span(Window(since))[0], pl.col("landing_id") < state.notes.get(CHECKED_THROUGH, AFTER_ANY_ID)
    scrubber = Scrubber(backends)
    for piece, changed in chain.from_iterable(map(scrubber.changes, listing.hours(backends, first))):
        found.checked += piece.height
        found.add(Fault(None, backends.landing.url(key), _STILL_THERE) for key in _objects(changed.filter(is_due)))
    found.add(Fault(None, backends.landing.url(key), _UNREADABLE) for key in scrubber.zone.damaged)
    erased = ErasedRows(backends)
    for tenant in state.tenants.all().values() if erased.entities else ():
        found.add(_of_tenant(backends, erased, tenant, hour_of(first), is_due))
    found.add(
        Fault(one.tenant_id, one.database, "is not yet emptied of this removed store")
        for one in state.tenants.unfinished_removals()
    )
    return found


def _of_tenant(
    backends: Backends, erased: ErasedRows, tenant: Tenant, first_hour: str, is_due: pl.Expr
) -> Iterator[Fault]:
    zone, url = Zone.tenant_raw(backends), backends.lake.url
    try:
        for _, changed in in_tenants.raw_changes(
            backends, zone, erased, in_tenants.raw_files(backends, tenant, first_hour)
        ):
            yield from (Fault(tenant.tenant_id, url(key), _STILL_THERE) for key in _objects(changed.filter(is_due)))
        yield from (Fault(tenant.tenant_id, url(key), _UNREADABLE) for key in zone.damaged)
        yield from (
            Fault(tenant.tenant_id, url(key), _STILL_THERE)
            for key in in_tenants.load_files_with_values(backends, erased, tenant)
        )
    except ObjectsDeniedError as error:
        yield Fault(tenant.tenant_id, "its files", f"could not be checked: {error}")


def _objects(messages: pl.DataFrame) -> pl.Series:
    return messages["object"].unique().sort()
