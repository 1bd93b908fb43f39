"""A row that has ever led to an erased customer stays erased, also once it names another customer or parent."""

from collections.abc import Iterator

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.state.index import Index
from kds_cdc.backends.state.rewrites import Rewrite
from kds_cdc.catalog.entities import Entity
from kds_cdc.debezium import order
from kds_cdc.kitchen.entities import CUSTOMERS
from kds_cdc.layers.tenant_raw.bodies import with_bodies
from kds_cdc.layers.tenant_raw.going_back import first_landing_id
from kds_cdc.support.erased_rows import ErasedRows, label, late_label


def follow(backends: Backends, changes: pl.DataFrame, bodies: pl.LazyFrame) -> None:
    """Call before the changes reach tenant RAW. A rebuild finds the same rows again, so nothing is landed."""
    erased = ErasedRows(backends)
    known = {entity: set(erased.keys(entity)) for entity in erased.entities}
    for entity in (one for one in erased.entities if one.name != CUSTOMERS.name):
        own = changes.filter(table=entity.name)
        found = erased.in_messages(entity, with_bodies(own, bodies) if entity.customer_column else own)
        if new := set(found) - known[entity]:
            own = own.filter(pl.col("key").is_in(list(new)))
            late = _perhaps_late(backends.state.index, entity, own)
            with backends.state.transaction():
                backends.state.decisions.erase({late_label(entity): late})
                record(backends, entity, own)


def record(backends: Backends, entity: Entity, messages: pl.DataFrame) -> None:
    """Note that these messages' rows are erased, and have housekeeping go back to what came of them before."""
    state, keys = backends.state, messages["key"].unique()
    earlier = pl.concat([state.index.latest(entity.name, "key", keys), *_descendants(backends, entity, keys)])
    first = min([*messages["landing_id"].unique(), *state.held.first_of_rows(keys.to_list())])
    with state.transaction():
        state.decisions.erase({label(entity): keys.to_list()})
        state.rewrites.request(Rewrite.RAW_VALUES, [first])
        if not earlier.is_empty():
            state.rewrites.request(Rewrite.LOADED_VALUES, [first_landing_id(state, earlier)])


def _descendants(backends: Backends, entity: Entity, keys: pl.Series) -> Iterator[pl.DataFrame]:
    """The latest versions of the rows under these, in tables that have or lead to personal columns."""
    catalog = backends.catalog
    leading = {up.name for one in catalog.entities.values() if one.personal for up in catalog.lineage(one)}
    for child in (one for one in catalog.entities.values() if one.parent == entity.name and one.name in leading):
        rows = backends.state.index.latest(child.name, "parent", keys)
        if entity.claims == child.name:
            claimed = backends.state.index.latest(entity.name, "key", keys)["bump"]
            rows = pl.concat([rows, backends.state.index.latest(child.name, "key", claimed)])
        yield rows
        yield from _descendants(backends, child, rows["key"])


def _perhaps_late(index: Index, entity: Entity, changes: pl.DataFrame) -> list[str]:
    """The keys of known rows whose latest version may stay as it is, so that staging will not see them change."""
    stored = order.with_place(index.latest(entity.name, "key", changes["key"].unique()))
    advances = (pl.col("place") > pl.col("place_right")) & (pl.col("source_ms") >= pl.col("source_ms_right"))
    return changes.join(stored, on="key").filter(~advances.fill_null(False))["key"].unique().to_list()
