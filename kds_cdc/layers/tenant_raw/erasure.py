"""A row that has ever led to an erased customer stays erased, also once it names another customer or parent."""

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.kitchen.entities import CUSTOMERS
from kds_cdc.layers.tenant_raw.bodies import UnreadBodies
from kds_cdc.support.erased_rows import ErasedRows, label


def follow(backends: Backends, changes: pl.DataFrame, bodies: UnreadBodies) -> None:
    """Call before the changes reach tenant RAW. A rebuild finds the same rows again, so nothing is landed."""
    erased = ErasedRows(backends)
    for entity in (one for one in erased.entities if one.name != CUSTOMERS.name):
        own = changes.filter(table=entity.name)
        for messages in bodies.of(own) if entity.customer_column else [own]:
            if found := erased.in_messages(entity, messages):
                backends.state.decisions.erase({label(entity): found})
