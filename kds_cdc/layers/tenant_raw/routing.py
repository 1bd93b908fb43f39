"""Which store each row belongs to. Children follow their parents, whether or not an event names them."""

from collections.abc import Mapping

import polars as pl

from kds_cdc.backends.state.index import Index
from kds_cdc.catalog.entities import Entity
from kds_cdc.kitchen import bump_claims
from kds_cdc.layers.tenant_raw.election import names_itself, untouched

_UNCLAIMED = {"claimant": pl.lit(None, pl.String), "ambiguous": pl.lit(False)}
_NAMED = {
    "named_parent": pl.when(names_itself("parent")).then("parent"),
    "named_store": pl.when(names_itself("own_store")).then("own_store"),
}


def route(
    index: Index, entities: Mapping[str, Entity], latest: pl.DataFrame, former_claims: pl.DataFrame
) -> pl.DataFrame:
    """Add `store`, `claimant` and `ambiguous`, and the stored rows whose store may have changed with these."""
    routed: dict[str, pl.DataFrame] = {}
    for entity in entities.values():
        rows = latest.filter(table=entity.name)
        if entity.parent is None:
            routed[entity.name] = rows.with_columns(store="own_store", **_UNCLAIMED)
            continue
        parents, is_claimed = routed[entity.parent], entities[entity.parent].claims == entity.name
        moved = parents.filter(pl.col("store").ne_missing(pl.col("old_store")))
        rows = _including(rows, index.latest(entity.name, "parent", moved["key"]))
        if is_claimed:
            named = _absent(bump_claims.named_by(index, parents, former_claims), rows)
            rows = _including(rows, index.latest(entity.name, "key", named).filter(~names_itself("parent")))
        rows = _follow_parents(index, entity.parent, rows.with_columns(**_NAMED), parents)
        routed[entity.name] = (bump_claims.follow(index, rows, parents, former_claims) if is_claimed else rows).drop(
            _NAMED
        )
    return pl.concat(routed.values())


def _follow_parents(index: Index, parent_table: str, rows: pl.DataFrame, parents: pl.DataFrame) -> pl.DataFrame:
    """The parent comes before the row's own store, which stays behind when the parent moves.

    What the row names now comes before what it once named.
    """
    stored = index.latest(parent_table, "key", _absent(rows["parent"], parents))
    stores = pl.concat([frame.select("store", parent="key") for frame in (parents, stored)])
    store = pl.coalesce(pl.when(names_itself("parent")).then("store"), "named_store", "store", "own_store")
    return rows.join(stores, on="parent", how="left").with_columns(store=store, **_UNCLAIMED)


def _absent(guids: pl.Series, rows: pl.DataFrame) -> pl.Series:
    guids = guids.drop_nulls().unique()
    return guids.filter(~guids.is_in(rows["key"].implode()))


def _including(rows: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([rows, untouched(stored.join(rows, on="key", how="anti")).select(rows.columns)])
