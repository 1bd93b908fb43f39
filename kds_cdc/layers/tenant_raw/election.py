"""Which version of each row is the newest: its latest version.

Nearly always each version of a row is plainly later than the one before, and whole frames can be compared. Any other
row is decided from all of its messages, which the latest version lists. Either way the result is the same.
"""

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import runs
from kds_cdc.backends.state.index import Index
from kds_cdc.debezium import order
from kds_cdc.debezium.events import DELETE, IDENTITY
from kds_cdc.layers.tenant_raw import contests
from kds_cdc.layers.tenant_raw.contests import DERIVED, MAX_LISTED, OF_MESSAGE, REFERENCES, ROW, message_name

_VERSION = (*OF_MESSAGE, *DERIVED)
_REMEMBERED = ("truncated", "claimant", "store", "assigned")
_STARTS_ROW = runs.starts(["group"])


def stored_latest(index: Index, rows: pl.DataFrame, others: pl.DataFrame) -> pl.DataFrame:
    found = [index.latest(str(table), "key", own["key"].unique()) for (table,), own in rows.group_by("table")]
    return pl.concat([*found, others]).unique("id")


def elect(backends: Backends, stored: pl.DataFrame, changes: pl.DataFrame, rejected: pl.DataFrame) -> pl.DataFrame:
    """One latest version for each row, with what the index said of the row before as `old_` columns.

    `rejected` names the rows of which a replay can no longer read a message, and which are decided afresh.

    `touched`: a message of this pass is about the row. `changed`: its contents differ from the stored latest version's.
    `dirty`: the index must be written.
    """
    arrived = _unlisted(changes, stored).select(*OF_MESSAGE, "partial", **DERIVED, is_stored=False)
    known = stored.with_columns(partial=False, is_stored=True).select(arrived.columns)
    candidates = _oldest_first(pl.concat([known, arrived]))
    unclear = [candidates.filter(~_follows_plainly()), candidates.join(rejected, on=ROW, how="semi")]
    is_unclear = pl.col("group").is_in(pl.concat(unclear)["group"].implode())
    latest = _last_of_each(candidates.filter(~is_unclear))
    if not (rivals := candidates.filter(is_unclear)).is_empty():
        latest = pl.concat([latest, contests.decide(backends, rivals).select(_VERSION)])

    old = stored.select("id", *ROW, pl.exclude("id", *ROW).name.prefix("old_"))
    touched = changes.select(*ROW, touched=True).unique()
    latest = latest.join(old, on=ROW, how="left").join(touched, on=ROW, how="left")

    is_new = pl.col("id").is_null() | pl.col("old_unseen")
    latest = latest.with_columns(unseen=(pl.col("op") == DELETE) & pl.col("older").is_null() & is_new)

    def differs(names: tuple[str, ...]) -> pl.Expr:
        return pl.any_horizontal(pl.col(name).ne_missing(pl.col(f"old_{name}")) for name in names if name not in ROW)

    return latest.select(
        "id",
        *_VERSION,
        *(f"old_{name}" for name in ("bump", *_REMEMBERED)),
        touched=pl.col("touched").fill_null(False),
        changed=differs((*IDENTITY, "values_from", "unseen")),
        dirty=differs(_VERSION),
    ).with_columns(pl.col("old_assigned", "old_truncated").fill_null(False))


def _unlisted(changes: pl.DataFrame, stored: pl.DataFrame) -> pl.DataFrame:
    """Leave out what a latest version already lists, which in a replay is nearly everything."""
    lists = stored.drop_nulls("older").select(
        *ROW, listed=pl.concat_str(pl.lit(""), "older", "copies", pl.lit(""), separator=" ", ignore_nulls=True)
    )
    is_listed = pl.col("listed").str.contains(pl.format(" {} ", message_name()), literal=True)
    listed = changes.join(lists, on=ROW).filter(is_listed, ~pl.col("discarded"))["n"]
    return changes if listed.is_empty() else changes.filter(~pl.col("n").is_in(listed.implode()))


def _oldest_first(candidates: pl.DataFrame) -> pl.DataFrame:
    """Add a `group` for each row, and sort its versions as a plain row has them. Of exact copies, the first stays."""
    # Sorting by a number for each row takes half as long as sorting by its guid.
    numbered = order.with_evidence(candidates).with_row_index("group").with_columns(pl.col("group").first().over(ROW))
    ordered = numbered.sort("group", "place", "made_ms", maintain_order=True)
    return ordered.filter(runs.starts(["group", *order.EVIDENCE, "discarded", "partial"]))


def _follows_plainly() -> pl.Expr:
    """True of a candidate that needs no look at its row's other messages."""

    def previous(name: str) -> pl.Expr:
        return pl.col(name).shift()

    loses_reference = pl.any_horizontal(pl.col(name).is_null() & previous(name).is_not_null() for name in REFERENCES)
    # A message that sorts before the stored version belongs somewhere among that version's older ones.
    is_overtaken = pl.col("is_stored") & pl.col("older").is_not_null()
    is_next = order.is_plainly_later(pl.col, previous) & ~loses_reference & ~is_overtaken
    is_next &= ~pl.col("discarded") & ~previous("discarded")
    return (_STARTS_ROW | is_next) & ~pl.col("partial") & ~pl.col("contested")


def _last_of_each(candidates: pl.DataFrame) -> pl.DataFrame:
    is_last = _STARTS_ROW.shift(-1, fill_value=True)
    lists = (
        candidates.filter(~is_last)
        .select("group", "copies", older=pl.concat_str("older", message_name(), separator=" ", ignore_nulls=True))
        .group_by("group")
        .agg(pl.col("older").str.join(" "), pl.col("copies").drop_nulls().first())
    )
    if (lists["older"].str.count_matches(" ", literal=True) >= MAX_LISTED).any():
        lists = lists.with_columns(pl.col("older").str.split(" ").list.tail(MAX_LISTED).list.join(" "))
    return candidates.filter(is_last).select("group", *_VERSION).update(lists, on="group").drop("group")


def names_itself(reference: str) -> pl.Expr:
    """Whether a latest version's `own_store` or `parent` is in the row's newest values."""
    return pl.col(reference).is_not_null() & ~pl.col(REFERENCES[reference])


def untouched(stored: pl.DataFrame) -> pl.DataFrame:
    """Stored latest versions in the form that `elect` and the truncations give, for rows that only follow another."""
    return stored.select(
        "id",
        *_VERSION,
        *(pl.col(name).alias(f"old_{name}") for name in ("bump", *_REMEMBERED)),
        touched=False,
        changed=False,
        dirty=False,
        truncated="truncated",
    )
