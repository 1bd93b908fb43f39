"""An order that has ever named an erased customer stays erased, also once it names another customer or none."""

from collections.abc import Collection

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.debezium.keys import hexed
from kds_cdc.kitchen.entities import ORDERS
from kds_cdc.layers.tenant_raw.bodies import UnreadBodies

# Inside a JSON string the quotes would be escaped, so this finds only the column itself, in both row images.
_NAMED = rf'(?i)"{ORDERS.customer_column}"\s*:\s*"[^"]+"'


def orders_naming(events: pl.DataFrame, customers: Collection[str]) -> list[str]:
    """The keys of the orders that name one of the customers, before or after any of these events."""
    orders = events.filter(pl.col("key").is_not_null(), table=ORDERS.name)
    named = orders.select("key", guid=pl.col("tail").cast(pl.String).str.extract_all(_NAMED)).explode("guid")
    guid = hexed(named["guid"].str.extract(r'"([^"]+)"$')).str.to_lowercase()
    return named.filter(guid.is_in(list(customers)))["key"].unique().to_list()


def follow(backends: Backends, changes: pl.DataFrame, bodies: UnreadBodies) -> None:
    """Call before the changes reach tenant RAW. A rebuild finds the same orders again, so nothing is landed."""
    state = backends.state
    if erased := state.decisions.erased():
        for orders in bodies.of(changes.filter(table=ORDERS.name)):
            state.decisions.erase(orders_naming(orders, erased))
