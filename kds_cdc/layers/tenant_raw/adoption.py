"""Taking up the tables that the settings declare, when they differ from those that the state store has on record.

A table that is new, or keyed or routed in a new way, starts afresh: its rows are taken back from the tenants, all of
its messages count as ignored, and a backfill then promotes them from landing.
"""

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.state import State
from kds_cdc.backends.state.declarations import Declared
from kds_cdc.backends.state.leases import PROMOTION, Lease
from kds_cdc.catalog.batches import Layer, Observer, new_batch_id
from kds_cdc.catalog.column_types import Kind
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.messages import Outcome
from kds_cdc.errors import InputError
from kds_cdc.layers.landing_raw import landing
from kds_cdc.layers.tenant_raw import raw
from kds_cdc.support import batching
from kds_cdc.support.withdrawal import withdraw

_ROWS_AT_ONCE = 50_000


def ensure(backends: Backends, observer: Observer) -> None:
    """Adopt this worker's tables, once, as it starts. If another worker adopts others later, this one fails.

    Otherwise two workers with different settings would undo each other's work for ever.
    """
    state, digest = backends.state, backends.catalog.digest
    if backends.has_adopted_catalog:
        state.declarations.require(digest)
    elif state.declarations.digest() != digest:
        with state.leases.hold([PROMOTION], backends.settings.lease_seconds, wait=True) as lease:
            if state.declarations.digest() != digest:
                _adopt(backends, lease, observer)
    backends.has_adopted_catalog = True


def _adopt(backends: Backends, lease: Lease, observer: Observer) -> None:
    """The digest is set last, so whoever comes next finishes what an interruption has left."""
    state, catalog = backends.state, backends.catalog
    known = state.declarations.all()
    removed = known.keys() - catalog.entities.keys()
    if unexplained := removed - set(backends.settings.ignored_tables):
        raise InputError(
            f"The table {min(unexplained)} is loaded, but these settings do not declare it. Restore its section in"
            " kds-cdc.toml, or list it in ignored_tables to remove it from the warehouse and the export."
        )
    for name in known.keys() - removed:
        _check_soft_delete_column(state, catalog.entities[name])
    batching.abandon(backends, lease, [Layer.TENANT_RAW], None)
    with state.transaction():
        lease.check()
        state.declarations.set_digest(0)  # from here on, no worker with the old settings commits
    for name, old in known.items():
        if name in removed or old.identity != catalog.identity(catalog.entities[name]):
            _take_back_rows(backends, lease, old, observer)
    withdraw(backends, lease, state.tenants.all().values(), removed)
    with state.transaction():
        lease.check()
        known = state.declarations.all()
        for name in removed:
            _forget(state, name)
        for entity in catalog.entities.values():
            _record(state, entity, catalog.identity(entity), known.get(entity.name))
        state.batches.queue_empty(Layer.NORMALIZED_LOAD)  # each database migrates when a tenant next visits it
        state.declarations.set_digest(catalog.digest)


def _check_soft_delete_column(state: State, entity: Entity) -> None:
    """The warehouse would have to turn the column into a number, and every tenant would fail on that."""
    for name, type_ in state.columns.of(entity).items():
        if name.lower() == entity.soft_delete_column and not (type_.is_number or type_.kind is Kind.UNKNOWN):
            raise InputError(
                f"[tables.{entity.name}]: {name} cannot mark deleted rows, because it is loaded as {type_} and not as"
                ' a number. Name another column in `soft_delete_column`, or set that to "".'
            )


def _record(state: State, entity: Entity, identity: str, old: Declared | None) -> None:
    # A fixed table without a record is as the first release loaded it, or has no rows yet.
    if (old.identity != identity) if old else not entity.is_fixed:
        _forget(state, entity.name)
        state.declarations.put(Declared(entity.name, identity, entity.history, new_batch_id()))
        state.declarations.start_backfill(entity.name)
        return
    state.declarations.put(Declared(entity.name, identity, entity.history, old.since if old else ""))
    if entity.history and not (old and old.history):
        state.batches.queue_kept(Layer.TENANT_RAW)


def _forget(state: State, name: str) -> None:
    state.declarations.remove(name)
    state.counters.add(Outcome.IGNORED.value, state.held.remove_table(name) + state.counters.uncount(name))
    state.index.put_truncations(state.index.truncations().filter(pl.col("table") != name))


def _take_back_rows(backends: Backends, lease: Lease, old: Declared, observer: Observer) -> None:
    state = backends.state
    state.declarations.put(old._replace(identity=""))  # after an interruption it starts afresh, whatever the settings
    no_bodies = landing.SCHEMA.to_frame().lazy()
    while state.index.restore(old.name):
        lease.check()
    while not (rows := state.index.latest_after(old.name, 0, _ROWS_AT_ONCE)).is_empty():
        staged = rows.filter("assigned", pl.col("store").is_in(list(state.tenants.all())))
        records = raw.retractions(staged.with_columns(old_store="store")).sort("tenant_id")
        with raw.written(backends, lease, records, no_bodies, new_batch_id()) as batches, state.transaction():
            lease.check()
            state.index.remove_latest(rows["id"].to_list())
            state.batches.finish(batches)
        observer(batches)
