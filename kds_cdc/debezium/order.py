"""The order of a row's versions, where all the evidence agrees. `conflicts` decides the rest.

A message carries four signs of its place in time: binlog coordinates, a GTID, the source's timestamp, and the time at
which the connector sent it. A version that is later by all of them is *plainly* later. That relation is transitive, so
an ordinary row needs to keep only its latest version.
"""

import re
from collections.abc import Callable

import polars as pl

from kds_cdc.debezium.events import SNAPSHOT

ORDER_COLUMNS = ("op", "server_id", "file", "pos", "row", "source_ms", "emitted_ns", "images")
"""What tenant RAW keeps of a message's place."""
EVIDENCE = (*ORDER_COLUMNS, "gtid", "baseline")
"""All that orders versions, but for their row images. `baseline` marks a row from an extract."""

JITTER_MS = 60_000
"""A statement is stamped when it starts, and can wait 50 s for a row lock by default."""
_POSITION_BITS = 32
_BINLOG = re.compile(r"(.*)\.([0-9]{1,9})")
_GTID = r"^(?:(?<source>.+):|(?<domain>\d+)-\d+-)(?<number>\d{1,18})$"
"""MySQL's `uuid:number`, or MariaDB's `domain-server-number`."""

Side = Callable[[str], pl.Expr]
"""Gives a column of one of the two versions that are being compared."""


def with_place(events: pl.DataFrame) -> pl.DataFrame:
    """Add the binlog's `base` name and `number`, and `place`: number and position as one integer, or -1."""
    files = events["file"].unique().drop_nulls().to_list()
    parts = {file: match for file in files if (match := _BINLOG.fullmatch(file))}
    named = pl.col("file").replace_strict
    base = named({file: match[1] for file, match in parts.items()}, default=None, return_dtype=pl.String)
    number = named({file: int(match[2]) for file, match in parts.items()}, default=None, return_dtype=pl.Int64)
    place = number * (1 << _POSITION_BITS) + pl.col("pos").clip(upper_bound=(1 << _POSITION_BITS) - 1)
    return events.with_columns(base=base, number=number, place=place.fill_null(-1))


def place_of(position: str) -> int:
    """The `place` of `file:pos`, or -1."""
    file, _, rest = position.partition(":")
    pos = rest.partition(":")[0] or "0"
    frame = pl.DataFrame({"file": [file], "pos": [pos]}).cast({"pos": pl.Int64}, strict=False)
    return int(with_place(frame)["place"].item())


def position(at: pl.Expr | None = None) -> pl.Expr:
    """Coordinates as `file:pos:row`: of each event, or of the one at an index."""
    parts = (pl.col("file"), pl.col("pos"), pl.col("row").fill_null(0))
    return pl.format("{}:{}:{}", *(part if at is None else part.get(at) for part in parts))


def made_ms() -> pl.Expr:
    """When the row had these values. A snapshot's source time can be in the server's zone, so its sending counts."""
    sent_ms = pl.when(pl.col("emitted_ns") > 0).then(pl.col("emitted_ns") // 10**6)
    source_ms = pl.when(pl.col("source_ms") > 0).then("source_ms")
    return pl.coalesce(pl.when(pl.col("op") == SNAPSHOT).then(sent_ms), source_ms, sent_ms, 0)


def with_evidence(events: pl.DataFrame) -> pl.DataFrame:
    """Add the columns of `with_place`, the GTID's two parts, and `made_ms`."""
    gtid = events["gtid"].str.extract_groups(_GTID).struct.unnest()
    return with_place(events).with_columns(
        pl.col("emitted_ns").fill_null(0),
        made_ms=made_ms(),
        gtid_source=gtid["source"].fill_null(gtid["domain"]),
        gtid_number=gtid["number"].cast(pl.Int64),
    )


def is_plainly_later(one: Side, other: Side) -> pl.Expr:
    """Over the columns of `with_evidence`. It is `Version.is_plainly_after` for whole frames."""
    in_one_file = (one("file") == other("file")) & one("server_id").eq_missing(other("server_id"))
    by_gtid = other("gtid_source").is_null() | (
        (one("gtid_source") == other("gtid_source"))
        & (one("gtid_number") + in_one_file.cast(pl.Int64) > other("gtid_number"))
    )
    by_clocks = (one("made_ms") >= other("made_ms")) & (one("emitted_ns") >= other("emitted_ns"))
    by_position = (one("base") == other("base")) & (one("place") > other("place")) & (other("place") >= 0)
    is_history = other("baseline") & (other("place") < 0)
    is_newer_history = one("baseline") & (one("made_ms") > other("made_ms")) & by_clocks
    return (
        pl.when(is_history)
        .then((one("place") >= 0) | is_newer_history)
        .otherwise(by_position & by_clocks & by_gtid)
        .fill_null(False)
    )
