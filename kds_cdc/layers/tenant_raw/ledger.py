"""The ledger: a Parquet file for each pass, with the promotion record of every message. It also finds duplicates."""

from collections.abc import Iterator

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import parquet
from kds_cdc.backends.state.index import Index
from kds_cdc.catalog import lake
from kds_cdc.catalog.messages import Outcome
from kds_cdc.debezium import order
from kds_cdc.debezium.events import IDENTITY
from kds_cdc.errors import MissingObjectError
from kds_cdc.layers.landing_raw.landing import MESSAGE
from kds_cdc.layers.tenant_raw.contests import ROW

COLUMNS = (*MESSAGE, *IDENTITY, "source_ms", "emitted_ns", "sound", "outcome", "cause", "store", "attempts", "counted")
"""`counted` is false where the message already had its outcome, as in a replay."""
_NO_PLACE = -2


def find_copies(backends: Backends, sound: pl.DataFrame, stored: pl.DataFrame) -> pl.Series:
    """The `n` of each message that repeats an earlier one."""
    is_copy = ~pl.struct(IDENTITY).is_first_distinct()
    firsts = sound.select("n", "deduplicated", "place", "source_ms", *IDENTITY).with_columns(is_copy=is_copy)
    copies = [firsts.filter("is_copy")["n"]]

    # Only an event that does not advance its row can have been seen before, so a healthy stream reads no ledger.
    latest = order.with_place(stored).select(*ROW, "place", "source_ms", "server_id", "contested")
    advances = (
        (pl.col("place") > pl.col("place_right"))
        & (pl.col("source_ms") >= pl.col("source_ms_right"))
        & (pl.col("server_id") == pl.col("server_id_right"))
        & ~pl.col("contested")
    )
    unproven = firsts.filter(~pl.col("is_copy"), ~pl.col("deduplicated"))
    behind = unproven.join(latest, on=ROW).filter(~advances.fill_null(False)).select(firsts.columns)
    suspects = pl.concat([behind, unproven.filter(pl.col("key").is_null())])
    for seen in _covering(backends, suspects, pl.col("sound")):
        copies.append(suspects.join(seen, on=IDENTITY, how="semi", nulls_equal=True)["n"])
    return pl.concat(copies)


def promoted_among(backends: Backends, messages: pl.DataFrame) -> pl.Series:
    """The `n` of each message that has been counted as promoted."""
    records = _covering(backends, messages, pl.col("counted") & (pl.col("outcome") == Outcome.PROMOTED.value))
    return pl.concat([messages["n"].clear(), *(messages.join(one, on=MESSAGE, how="semi")["n"] for one in records)])


def encode(messages: pl.DataFrame, batch_id: str) -> dict[str, bytes]:
    return {} if messages.is_empty() else {lake.ledger_key(batch_id): parquet.encode(messages.select(COLUMNS))}


def register(index: Index, messages: pl.DataFrame, batch_id: str) -> None:
    if not messages.is_empty():
        place = pl.col("place").filter("sound")
        first, last = messages.select(first=place.min(), last=place.max()).fill_null(_NO_PLACE).row(0)
        index.add_ledger(batch_id, first, last)


def _covering(backends: Backends, messages: pl.DataFrame, wanted: pl.Expr) -> Iterator[pl.DataFrame]:
    """The wanted records of each ledger whose range holds the place of one of the messages."""
    if (places := messages["place"].sort()).is_empty():
        return
    index, declared = backends.state.index, backends.state.declarations.all().values()
    ledgers = index.ledgers(places[0], places[-1])
    before, through = places.search_sorted(ledgers["first_place"]), places.search_sorted(ledgers["last_place"], "right")
    for batch_id in ledgers.filter(through > before)["batch_id"]:
        try:
            records = parquet.scan(backends.lake.get([lake.ledger_key(batch_id)]))
            redeclared = [one.name for one in declared if one.since > batch_id]
            yield records.filter(wanted, ~pl.col("table").is_in(redeclared)).select(*MESSAGE, *IDENTITY).collect()
        except MissingObjectError, pl.exceptions.PolarsError:  # without it, only the counts are off
            index.remove_ledgers([batch_id])
