"""Taking erased values out of tenants' RAW, load files, warehouse rows and export."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import groupby
from posixpath import dirname

import polars as pl
import polars.selectors as cs

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import Listed, parquet
from kds_cdc.backends.state.batches import EXPIRED
from kds_cdc.backends.state.leases import Lease
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import Failures, Layer, Observer, id_at
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.staging_columns import LOAD_METADATA
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.debezium import events, frames
from kds_cdc.errors import KdsError
from kds_cdc.kitchen.entities import CUSTOMERS, ORDERS
from kds_cdc.layers.landing_raw import landing
from kds_cdc.layers.staging import erased_values
from kds_cdc.layers.tenant_raw import erasure
from kds_cdc.operations.common import raw_zones
from kds_cdc.operations.common.raw_zones import Zone
from kds_cdc.operations.privacy.mentions import names, text_of_bodies
from kds_cdc.scheduling.sweep import advance
from kds_cdc.support import interruptions, migration, pointers, redacting, warehouse_tables
from kds_cdc.support.batching import within
from kds_cdc.support.erased_rows import ErasedRows

_LOAD_BYTES = 8 << 20


def raw_files(backends: Backends, tenant: Tenant, first_hour: str) -> Iterator[Listed]:
    """The tenant's RAW files that can hold a message from this hour on, whether or not a batch names them.

    The listing starts an hour earlier, since workers' clocks differ a little.
    """
    start = ""
    if first_hour:
        hour = id_at(datetime.strptime(first_hour, "%Y%m%dT%H") - timedelta(hours=1))
        start = f"{lake.day_folder(hour)}batch_id={hour}"
    return backends.lake.walk_from(lake.raw_days_prefix(tenant), start)


def raw_changes(
    backends: Backends, zone: Zone, erased: ErasedRows, files: Iterable[Listed]
) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
    """Each piece of these RAW files, and those of its records that must change, as they are to become."""
    impersonal = backends.catalog.entities.keys() - {entity.name for entity in erased.entities}
    wanted = (one for one in files if lake.partition(one.key, "entity") not in impersonal)
    for piece in zone.pieces(raw_zones.sizes_of(wanted)):
        for entity in erased.entities:
            if not (own := piece.filter(pl.col("size") > 0, table=entity.name)).is_empty():
                # Tenant RAW does not keep a message's parent apart from its body.
                parent: pl.Expr | pl.Series = pl.lit(None, pl.String)
                if entity.parent:
                    parent = events.parse(landing.reader(backends), events.bodies(own), redacted=True)["parent"]
                erased.in_messages(entity, own.with_columns(parent=parent))
        reduced = _without_former_tables(backends, erased, redacting.redacted(erased, piece))
        yield piece, reduced.filter(reduced["tail"] != piece["tail"])


def _without_former_tables(backends: Backends, erased: ErasedRows, piece: pl.DataFrame) -> pl.DataFrame:
    """Empty the person's records of tables that are no longer declared, whose personal columns are not known."""
    is_former = ~pl.col("table").is_in(list(backends.catalog.entities)) & (pl.col("size") > 0)
    former = piece.with_row_index("place").filter(is_former)
    text = text_of_bodies(former)
    is_theirs = names(text, "customer", erased.keys(CUSTOMERS)) | names(text, "order", erased.keys(ORDERS))
    places = former.filter(is_theirs)["place"]
    return redacting.with_tails(piece, places, [b""] * places.len()) if places.len() else piece


def scrub_raw(backends: Backends, lease: Lease, files: Iterable[Listed]) -> dict[str, set[str]]:
    """Rewrite these RAW files without erased values. Returns the keys of the erased rows in them, by table."""
    zone, erased, erased_keys = Zone.tenant_raw(backends), ErasedRows(backends), defaultdict[str, set[str]](set)
    recorded = {entity: set(erased.keys(entity)) for entity in erased.entities}
    for piece, changed in raw_changes(backends, zone, erased, files):
        for entity in erased.entities:
            own = piece.filter(redacting.is_erased(erased, entity))
            erased_keys[entity.name].update(own["key"])
            # Scrubbing landing missed these, so their landing objects are gone.
            if new := erased_keys[entity.name] - recorded[entity]:
                erasure.record(backends, entity, own.filter(pl.col("key").is_in(list(new))))
                recorded[entity] |= new
        zone.replace(lease, piece, changed, changed.clear())
    if zone.damaged:
        raise KdsError(f"{backends.lake.url(zone.damaged[0])} cannot be read, and may hold the values. Delete it.")
    return erased_keys


def load_files_with_values(backends: Backends, erased: ErasedRows, tenant: Tenant) -> Iterator[str]:
    """The keys of the tenant's load files that hold erased values, or that cannot be read."""
    entities = {entity.name: entity for entity in erased.entities}
    listed = backends.lake.walk([lake.load_prefix(tenant)])
    impersonal = backends.catalog.entities.keys() - entities.keys()
    wanted = (one for one in listed if lake.partition(one.key, "entity") not in impersonal)
    for some in within(wanted, _LOAD_BYTES, lambda one: one.size):
        for key, data in backends.lake.existing([one.key for one in some]).items():
            if _has_values(erased, entities.get(lake.partition(key, "entity")), data):
                yield key


def _has_values(erased: ErasedRows, entity: Entity | None, data: bytes) -> bool:
    """`entity` is None for a table that is no longer declared. Any of its rows that names the person then counts."""
    with suppress(pl.exceptions.PolarsError):
        rows = parquet.scan([data])
        if not entity:
            is_named = cs.string().str.to_lowercase().is_in([*erased.keys(CUSTOMERS), *erased.keys(ORDERS)])
            return not rows.filter(pl.any_horizontal(is_named)).head(1).collect().is_empty()
        source = {
            name: type_ for name, type_ in frames.columns_of(rows.collect_schema()).items() if name not in LOAD_METADATA
        }
        has_value = (pl.col(name).is_not_null() for name in erased_values.personal_columns(entity, source))
        found = rows.filter(pl.col("_key").is_in(list(erased.keys(entity))), pl.any_horizontal(False, *has_value))
        return not found.head(1).collect().is_empty()
    return True


def scrub_loaded(
    backends: Backends,
    lease: Lease,
    database: str,
    keys: Mapping[str, Mapping[str, Collection[str]]],
    observer: Observer,
) -> Failures:
    """Erase the values from the warehouse, the export and the load files of some leased tenants of one database.

    `keys` has the erased rows' keys, by tenant and table.
    """
    state, erased = backends.state, ErasedRows(backends)
    tenants = {one: tenant for one, tenant in state.tenants.all().items() if one in keys}
    # Queued load files may hold the values, so they are staged first, and their rows are emptied with the rest.
    failures = advance(backends, lease, observer, [Layer.NORMALIZED_LOAD, Layer.STAGING])
    if staged := state.checkpoints.positions(Layer.STAGING, tenants):
        with (
            migration.prepared(backends, database) as (session, existing),
            warehouse_tables.fenced(session, lease, staged),
        ):
            rows = {
                name: {key for own in keys.values() for key in own.get(name, ())} for name in backends.catalog.entities
            }
            for entity in erased.entities:
                erased_values.empty_rows(session, backends.catalog, entity, existing, session.literals(staged), rows)
        state.batches.queue_empty(Layer.STAGING, staged)
    failures = advance(backends, lease, observer, Layer.STAGING.below) | failures
    # Iceberg's current snapshot may still name the files that an interrupted export has replaced.
    unfinished = interruptions.unfinished_exports(state) & tenants.keys()
    failures = dict.fromkeys(unfinished, "Its last export was interrupted. Use `kds-cdc run`.") | failures
    for tenant in (one for one in tenants.values() if one.tenant_id not in failures):
        _delete_load_files(backends, lease, tenant, set(load_files_with_values(backends, erased, tenant)))
        # The garbage list has the files that a move has left under the former company for its readers.
        stale = [*replaced_export_files(backends, tenant), *state.garbage.containing(f"/tenant_id={tenant.tenant_id}/")]
        lease.check()
        backends.lake.delete(stale)
    return failures


def _delete_load_files(backends: Backends, lease: Lease, tenant: Tenant, keys: set[str]) -> None:
    """Load files are only a cache: a replay that misses one reads tenant RAW."""
    state = backends.state
    loads = [one for one in state.batches.kept(Layer.NORMALIZED_LOAD, [tenant.tenant_id]) if keys & one.objects.keys()]
    with state.transaction():
        lease.check()
        state.batches.change(loads, retired=EXPIRED)
        state.garbage.add(key for batch in loads for key in batch.objects)
    backends.lake.delete(keys)


def replaced_export_files(backends: Backends, tenant: Tenant) -> Iterator[str]:
    """The tenant's export files that no pointer names. An erasure deletes them without the readers' grace period."""
    listed = (one.key for one in backends.lake.walk([f"{lake.EXPORT_PREFIX}{tenant.path}/"]))
    for _, of_day in groupby(listed, lambda key: dirname(dirname(key))):
        keys = list(of_day)
        files = pointers.of_day(backends.lake, tenant, *(lake.partition(keys[0], name) for name in ("entity", "dt")))
        named = {file.rpartition("/batch_id=")[2] for file in files}
        yield from (key for key in keys if key.rpartition("/batch_id=")[2] not in named)
