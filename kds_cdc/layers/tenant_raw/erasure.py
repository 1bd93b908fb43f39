"""A row that has ever led to an erased customer stays erased, also once it names another customer or parent."""

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.state.index import Index
from kds_cdc.catalog.entities import Entity
from kds_cdc.debezium import order
from kds_cdc.kitchen.entities import CUSTOMERS
from kds_cdc.layers.tenant_raw.bodies import UnreadBodies
from kds_cdc.support.erased_rows import ErasedRows, label, late_label


def follow(backends: Backends, changes: pl.DataFrame, bodies: UnreadBodies) -> None:
    """Call before the changes reach tenant RAW. A rebuild finds the same rows again, so nothing is landed."""
    state, erased = backends.state, ErasedRows(backends)
    known = {entity: set(erased.keys(entity)) for entity in erased.entities}
    for entity in (one for one in erased.entities if one.name != CUSTOMERS.name):
        own = changes.filter(table=entity.name)
        found = set[str]()
        for messages in bodies.of(own) if entity.customer_column else [own]:
            found.update(erased.in_messages(entity, messages))
        if new := found - known[entity]:
            late = _perhaps_late(state.index, entity, own.filter(pl.col("key").is_in(list(new))))
            state.decisions.erase({label(entity): new, late_label(entity): late})


def _perhaps_late(index: Index, entity: Entity, changes: pl.DataFrame) -> list[str]:
    """The keys of known rows whose latest version may stay as it is, so that staging will not see them change."""
    stored = order.with_place(index.latest(entity.name, "key", changes["key"].unique()))
    advances = (pl.col("place") > pl.col("place_right")) & (pl.col("source_ms") >= pl.col("source_ms_right"))
    return changes.join(stored, on="key").filter(~advances.fill_null(False))["key"].unique().to_list()
