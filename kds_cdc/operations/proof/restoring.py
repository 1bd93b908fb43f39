"""Finds what tenants' layers have lost, and rebuilds it from the nearest layer above that is whole."""

from collections.abc import Collection, Iterator, Set
from datetime import date
from itertools import batched

from kds_cdc.backends import Backends
from kds_cdc.backends.warehouse import Session
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import LAYERS, Failures, Layer, Observer
from kds_cdc.errors import DeniedError, MissingObjectError, StatementError, describe
from kds_cdc.operations.common import warehouse_rows
from kds_cdc.operations.common.leases import in_turn
from kds_cdc.operations.proof.checks import export
from kds_cdc.operations.proof.checks.result import Findings
from kds_cdc.scheduling import replay_sources
from kds_cdc.scheduling.replay import replay
from kds_cdc.scheduling.sweep import sweep
from kds_cdc.support import stored_files
from kds_cdc.support.warehouse_tables import CHANGED_ROWS

_TENANTS_AT_ONCE = 250

_SOURCES = {
    Layer.TENANT_RAW: Layer.LANDING_RAW,
    Layer.NORMALIZED_LOAD: Layer.TENANT_RAW,
    Layer.STAGING: Layer.TENANT_RAW,
    Layer.CURATED: Layer.STAGING,
    Layer.EXPORT: Layer.STAGING,  # where the export and curated differ, either may be the one that has lost rows
}
"""What each layer is rebuilt from."""


def make_whole(
    backends: Backends, observer: Observer, *, tenants: Collection[str], layers: Collection[Layer]
) -> Failures:
    """Do the tenants' pending work in `layers`. Then rebuild whatever is missing from those, or from a layer above."""
    failures = sweep(backends, observer, tenants=tenants, layers=layers)
    checked = LAYERS[1 : max(map(LAYERS.index, layers)) + 1]
    for some in batched(sorted(tenants), _TENANTS_AT_ONCE, strict=False):
        refused: Failures = {}
        suspects, damaged = _damaged(backends, set(some), checked, refused), dict[str, Layer]()
        # Checked again under the lease, since a sweep may have run between two reads.
        with in_turn(backends, suspects) as leases:
            for lease in leases:
                damaged |= _damaged(backends, lease.names, checked, refused)
        failures = refused | {one: error for one, error in failures.items() if one not in damaged}
        for source in dict.fromkeys(_SOURCES.values()):
            if own := sorted(one for one, layer in damaged.items() if _SOURCES[layer] is source):
                try:
                    failures |= replay(backends, source, observer, tenants=own, layers=checked)
                except MissingObjectError as error:
                    failures |= dict.fromkeys(own, f"{source}: {describe(error)}")
    return failures


def _damaged(
    backends: Backends, tenant_ids: Set[str], layers: Collection[Layer], refused: Failures
) -> dict[str, Layer]:
    """Each tenant's highest layer that has lost something. Tenants that cannot be checked are added to `refused`."""
    damaged: dict[str, Layer] = {}
    for layer in layers:
        for own in backends.state.tenants.by_database(tenant_ids - damaged.keys() - refused.keys()).values():
            damaged |= dict.fromkeys(_lacking_or_refused(backends, layer, own, refused), layer)
    return damaged


def _lacking_or_refused(backends: Backends, layer: Layer, tenant_ids: list[str], refused: Failures) -> set[str]:
    try:
        return set(_lacking(backends, layer, tenant_ids))
    except (DeniedError, StatementError) as error:
        if len(tenant_ids) == 1:
            refused[tenant_ids[0]] = f"{layer}: {describe(error)}"
            return set()
    return {one for alone in tenant_ids for one in _lacking_or_refused(backends, layer, [alone], refused)}


def _lacking(backends: Backends, layer: Layer, tenant_ids: list[str]) -> Iterator[str]:
    state, tenants = backends.state, backends.state.tenants.all()
    if layer in replay_sources.FILE_LAYERS:
        prefix = lake.raw_prefix if layer is Layer.TENANT_RAW else lake.load_prefix
        for own in replay_sources.in_groups(backends, layer, tenant_ids):
            for tenant_id in {one for one, _ in stored_files.lacking(backends.lake, state.batches.kept(layer, own))}:
                next(backends.lake.walk([prefix(tenants[tenant_id])]), None)  # raises if the files are only denied
                yield tenant_id
    elif layer is Layer.EXPORT:
        rebuilding = {batch.tenant_id for batch in state.batches.queued(Layer.CURATED, tenant_ids) if batch.rebuild}
        settled = [tenant_id for tenant_id in tenant_ids if tenant_id not in rebuilding]
        yield from (str(one.tenant_id) for one in export.faults_of(backends, settled, date.min.isoformat(), Findings()))
    elif reached := set(state.checkpoints.positions(layer, tenant_ids)):
        lost = replay_sources.obstacles(backends, layer, reached, None)
        yield from lost
        for _, session in warehouse_rows.sessions(backends, intact := reached - lost.keys()):
            yield from _lacking_rows(backends, session, layer, intact)


def _lacking_rows(backends: Backends, session: Session, layer: Layer, tenant_ids: Set[str]) -> Iterator[str]:
    """A row that only one of staging and curated has, and that is not noted as changed, was lost by the other."""
    existing, ours = session.tables(), f"tenant_id IN ({session.literals(sorted(tenant_ids))})"
    for table in backends.catalog.curated.values():
        if not existing.keys() >= {table.table, table.entity.staging_table}:
            continue
        staged = f"SELECT tenant_id, _key AS row_key FROM {table.entity.staging_table} WHERE {ours}"
        curated = f"SELECT tenant_id, {table.key} AS row_key FROM {table.table} WHERE {ours}"
        changed = f"SELECT tenant_id, row_key FROM {CHANGED_ROWS.name} WHERE {ours} AND entity = '{table.entity.name}'"
        if layer is Layer.STAGING:
            lost = f"{curated} EXCEPT {staged}"
        elif table.finer_keys:  # a staged row may rightly have no row here
            continue
        else:
            lost = f"{staged} AND NOT _deleted EXCEPT {curated}"
        yield from (row[0] for row in session.rows(f"SELECT DISTINCT tenant_id FROM ({lost} EXCEPT {changed}) AS lost"))
    if layer is Layer.STAGING:  # staging and curated may both have been emptied, which comparing them cannot show
        tables = [one.staging_table for one in backends.catalog.entities.values() if one.staging_table in existing]
        having = " UNION ".join(f"SELECT DISTINCT tenant_id FROM {table} WHERE {ours}" for table in tables)
        empty = tenant_ids - {row[0] for row in session.rows(having)}
        yield from (
            one for one in empty if any(raw.rows for raw in backends.state.batches.kept(Layer.TENANT_RAW, [one]))
        )
