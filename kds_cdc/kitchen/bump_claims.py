"""In the vendor's schema a bump names neither an item nor a store. The items that name it give it its tenant.

The frames here are promotion's latest versions, with `store`, and with `named_parent` and `named_store`: the references
in the row's own newest values.
"""

from typing import Protocol

import polars as pl

from kds_cdc.debezium.events import DELETE
from kds_cdc.kitchen.entities import ITEMS

_CLAIMER = ("key", "bump", "op", "soft_deleted", "truncated", "store")


class Claims(Protocol):
    """What the state store's index knows of them."""

    def latest(self, table: str, column: str, guids: pl.Series) -> pl.DataFrame: ...
    def former_claims(self, column: str, guids: pl.Series) -> pl.DataFrame: ...
    def has_former_claims(self) -> bool: ...


def former(stored: pl.DataFrame, changes: pl.DataFrame, latest: pl.DataFrame) -> pl.DataFrame:
    """Each `bump` that some version of an `item` named, and its latest does not."""
    claim = ("table", "key", "bump")
    claims = pl.concat([frame.select(claim) for frame in (stored, changes)]).drop_nulls()
    return claims.join(latest, on=claim, how="anti").select("bump", item="key").unique()


def named_by(index: Claims, items: pl.DataFrame, new_former: pl.DataFrame) -> pl.Series:
    """The bumps that these items name, or once did."""
    stored = index.former_claims("item", items["key"]) if index.has_former_claims() else new_former
    return pl.concat([items["bump"], items["old_bump"], new_former["bump"], stored["bump"]])


def follow(index: Claims, bumps: pl.DataFrame, items: pl.DataFrame, new_former: pl.DataFrame) -> pl.DataFrame:
    """Route the bumps that name no item by the items that name them.

    An item's newest version counts before its older ones; then live items before soft-deleted ones, and those before
    items that are gone. If those that count most are in two stores, the bump is ambiguous.
    """
    unlinked = bumps.filter(pl.col("named_parent").is_null())["key"]
    if unlinked.is_empty():
        return bumps
    former = pl.concat([new_former, index.former_claims("bump", unlinked)])
    stored = [index.latest(ITEMS.name, "bump", unlinked), index.latest(ITEMS.name, "key", former["item"])]
    claimers = pl.concat([frame.select(_CLAIMER) for frame in (items, *stored)]).unique("key", keep="first")
    earlier = former.join(claimers.drop("bump"), left_on="item", right_on="key").rename({"item": "key"})
    claims = pl.concat([claimers.with_columns(former=False), earlier.select(*_CLAIMER, former=True)])
    is_gone = (pl.col("op") == DELETE) | pl.col("truncated")
    rank = pl.col("former").cast(pl.Int8) * 3 + pl.when(is_gone).then(2).otherwise(pl.col("soft_deleted").cast(pl.Int8))
    verdicts = (
        claims.filter(pl.col("bump").is_in(unlinked.implode()))
        .filter(rank == rank.min().over("bump"))
        .drop_nulls("store")
        .group_by("bump")
        .agg(claimed_store=pl.col("store").first(), by=pl.col("key").min(), disputed=pl.col("store").n_unique() > 1)
    )
    disputed = pl.col("disputed").fill_null(False)
    return (
        bumps.join(verdicts, left_on="key", right_on="bump", how="left")
        .with_columns(
            store=pl.when(disputed).then(pl.col("named_store")).otherwise(pl.coalesce("claimed_store", "store")),
            claimant=pl.when(~disputed).then("by"),
            ambiguous=disputed & pl.col("named_store").is_null(),
        )
        .select(bumps.columns)
    )
