"""Each change's `before` image must be what the version before it left. If it is not, an event was lost between them.

Binlog positions have holes, so this is the only sign of a loss that the stream itself gives. Nearly every `before`
image has the very bytes of the last `after` image, so a first reading of RAW compares only hashes. A second reading
decodes the rows that the hashes leave in doubt.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import AFTER_ANY_ID, id_at, now
from kds_cdc.debezium.events import BODY, CREATE, DELETE
from kds_cdc.debezium.order import ORDER_COLUMNS
from kds_cdc.layers.tenant_raw.going_back import RETAINED_FROM
from kds_cdc.operations.common import tenant_raw
from kds_cdc.operations.proof.checks import row_histories
from kds_cdc.operations.proof.checks.result import Findings
from kds_cdc.operations.proof.spool import buckets_for, spool
from kds_cdc.support import redacting
from kds_cdc.support.erased_rows import ErasedRows

_FACTS = ("tenant_id", "table", "key", "kind", "revision", "current", "sequence", *ORDER_COLUMNS, "landing_id")
_ROW_ID = pl.struct("table", "key").hash().alias("row_id")
_HASHED_PER_WHOLE = 10
"""This many records with hashes take no more memory than one with its body."""
_BEFORE, _AFTER, _SOURCE = '{"before":', ',"after":', ',"source":{'


@dataclass
class _Doubtful:
    """The rows that must be decoded, and where and how many their records are."""

    row_ids: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.UInt64))
    """Sorted."""
    tables: set[str] = field(default_factory=set)
    tenant_ids: set[str] = field(default_factory=set)
    records: int = 0

    def add(self, records: pl.DataFrame) -> None:
        self.row_ids = pl.concat([self.row_ids, records["row_id"].unique()]).sort()
        self.tables.update(records["table"].unique())
        self.tenant_ids.update(records["tenant_id"].unique())
        self.records += records.height

    def among(self, records: pl.DataFrame) -> pl.DataFrame:
        row_ids = records.select(_ROW_ID).to_series()
        is_doubtful = self.row_ids.search_sorted(row_ids, "left") < self.row_ids.search_sorted(row_ids, "right")
        return records.select(*_FACTS, *BODY).filter(is_doubtful)


def before_images_follow(backends: Backends, since: datetime | None) -> Findings:
    found, doubtful, erased = Findings(), _Doubtful(), ErasedRows(backends)
    count = sum(batch.rows for some in tenant_raw.kept(backends, since) for batch in some)
    pieces = _comparable(backends, tenant_raw.records(backends, _hashed, since, backends.catalog.entities))
    for records in _by_row((piece.drop("key") for piece in pieces), count // _HASHED_PER_WHOLE):
        versions = row_histories.in_order(records.with_columns(table="row_id", key="row_id"))  # numbers sort faster
        found.checked += int(versions["must_follow"].sum())
        doubtful.add(records.join(versions.filter("must_follow", ~_plainly_follows()), on="row_id", how="semi"))

    truncated = dict(backends.state.index.truncations().select("table", "source_ms").rows())
    pieces = tenant_raw.records(backends, doubtful.among, since, doubtful.tables, doubtful.tenant_ids)
    # Housekeeping may have redacted a row's earlier versions, and not yet its later ones.
    pieces = (redacting.redacted(erased, piece) for piece in _comparable(backends, pieces))
    for records in _by_row(pieces, doubtful.records):
        found.add(row_histories.gaps(records, truncated))
    return found


def _hashed(records: pl.DataFrame) -> pl.DataFrame:
    """A hash of each row image in place of the body, or NULL if the body is not laid out as Debezium writes it.

    Quotes inside a JSON string are escaped, so `_AFTER` can only be a member's name. If it occurs once, it is the
    envelope's. A column named `source` may cut the `after` image short, but then it equals no `before` image.
    """
    text, parts = pl.col("tail").cast(pl.String).str, pl.col("parts").list
    split = records.with_columns(parts=text.split(_AFTER))
    if_usual = pl.when(pl.col("tail").bin.starts_with(_BEFORE.encode()), parts.len() == 2)
    before, after = parts.first().str.slice(len(_BEFORE)), parts.last().str.split(_SOURCE).list.first()
    return split.select(*_FACTS, before=if_usual.then(before.hash()), after=if_usual.then(after.hash()))


def _plainly_follows() -> pl.Expr:
    """Over hashed versions in their order. Whatever this accepts, `row_histories` would accept too."""
    is_create, is_after_delete = pl.col("op") == CREATE, pl.col("op").shift() == DELETE
    has_same_image = ~is_after_delete & (pl.col("before") == pl.col("after").shift()).fill_null(False)
    return pl.col("is_repair").shift() | pl.when(is_create).then(is_after_delete).otherwise(has_same_image)


def _comparable(backends: Backends, pieces: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The records that have a binlog position, with `row_id` and `is_repair`."""
    state, landing_id = backends.state, pl.col("landing_id")
    # A baseline fills a known gap, and retention leaves gaps of its own.
    is_repair = landing_id.is_in(state.landing.baseline_ids()) | (landing_id < _whole_from(backends))
    # A message that is held is not lost, and `status` already points to it.
    held = [(table, key) for table in backends.catalog.entities for key in state.held.row_keys(table).values()]
    incomplete = pl.DataFrame(held, {"table": pl.String, "key": pl.String}, orient="row").select(_ROW_ID)
    for piece in pieces:
        placed = piece.filter(pl.col("file").is_not_null()).with_columns(_ROW_ID, is_repair=is_repair)
        yield placed.drop("landing_id").join(incomplete, on="row_id", how="anti")


def _by_row(pieces: Iterable[pl.DataFrame], count: int) -> Iterator[pl.DataFrame]:
    """A row's history can be spread over tenants, so all `count` records are regrouped on disk."""
    with spool(buckets_for(count)) as spooled:
        for piece in pieces:
            spooled.add(piece, "row_id")
        yield from spooled


def _whole_from(backends: Backends) -> str:
    """The landing id from which retention has deleted nothing."""
    if hour := backends.state.notes.get(RETAINED_FROM, ""):
        return f"{hour}{AFTER_ANY_ID}"
    days = backends.settings.raw_days  # a state store that was rebuilt has no note of how far retention had got
    return "" if days is None else id_at(now() - timedelta(days=days))
