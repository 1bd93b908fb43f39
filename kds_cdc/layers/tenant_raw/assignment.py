"""Decides what must change in the tenants' RAW so that each row's latest version is in its store's, and in no other."""

import polars as pl

from kds_cdc.backends.state import State
from kds_cdc.backends.state.held import Held
from kds_cdc.catalog.messages import Cause
from kds_cdc.layers.tenant_raw.contests import ROW, message_name

_MOVED = pl.col("store").ne_missing(pl.col("old_store"))
_WAS_UNASSIGNED = pl.col("id").is_not_null() & ~pl.col("old_assigned")


def assign(state: State, latest: pl.DataFrame, cleared: pl.DataFrame) -> pl.DataFrame:
    """Add `assigned`; `unrouted`, the cause if there is no tenant; and whether to `retract` and to `write` the row.

    `cleared` names the pass's messages that have lost their bodies.
    """
    held, removed = state.held, list(state.tenants.removed())
    is_removed, was_removed = (pl.col(name).is_in(removed).fill_null(False) for name in ("store", "old_store"))
    if removed:  # a row that follows its parent out of a removed store has no values to take along
        is_empty = (was_removed & ~pl.col("changed")) | message_name().is_in(
            cleared.select(message_name()).to_series().implode()
        )
        latest = latest.with_columns(pl.col("discarded") | (is_empty & ~is_removed))
    unrouted = (
        pl.when("ambiguous")
        .then(pl.lit(Cause.AMBIGUOUS_TENANT.value))
        .when(pl.col("store").is_null())
        .then(pl.lit(Cause.MISSING_PARENT.value))
        .when(is_removed)
        .then(pl.lit(Cause.REMOVED_STORE.value))
        .when(~pl.col("store").is_in(list(state.tenants.all())))
        .then(pl.lit(Cause.UNMAPPED_STORE.value))
    )
    latest = latest.with_columns(unrouted=unrouted)

    # A row whose own messages are held is assigned when they are released, in the next pass, and not written twice.
    freed = latest.filter(_WAS_UNASSIGNED & ~pl.col("touched") & pl.col("unrouted").is_null())
    waiting = held.awaiting_route(freed["key"].to_list())
    deferred = pl.DataFrame(list(waiting), dict.fromkeys(ROW, pl.String), orient="row").join(freed, on=ROW, how="semi")
    latest = latest.join(deferred.with_columns(deferred=True), on=ROW, how="left")

    latest = latest.with_columns(
        assigned=pl.col("unrouted").is_null() & ~pl.col("discarded") & pl.col("deferred").is_null()
    )
    differs = _MOVED | pl.any_horizontal(
        pl.col(name).ne_missing(pl.col(f"old_{name}")) for name in ("truncated", "claimant", "assigned")
    )
    return latest.with_columns(
        retract=pl.col("old_assigned") & ~was_removed & (_MOVED | ~pl.col("assigned")),
        write=pl.col("assigned") & (pl.col("changed") | differs),
        dirty=pl.col("dirty") | differs,
    )


def release_held(held: Held, latest: pl.DataFrame) -> None:
    """Release the held messages of rows that now have a tenant, or another reason to have none."""
    # Messages whose cause still applies stay held. Otherwise each pass would release them, and hold them again.
    spared = pl.when(~_MOVED).then("unrouted")
    for (table, cause), rows in latest.filter(_WAS_UNASSIGNED).group_by("table", spared.alias("spared")):
        held.release_rows(str(table), rows["key"].to_list(), cause)
