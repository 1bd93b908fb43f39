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
from kds_cdc.catalog.batches import id_at, now
from kds_cdc.catalog.entities import Entity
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
_HASHED_PER_WHOLE = 10
"""This many records with hashes take no more memory than one with its body."""
_BEFORE, _AFTER, _SOURCE = '{"before":', ',"after":', ',"source":{'


@dataclass
class _Doubtful:
    """The rows that must be decoded: their keys' hashes in order, and where and how many their records are."""

    keys: pl.Series = field(default_factory=lambda: pl.Series(dtype=pl.UInt64))
    tenant_ids: set[str] = field(default_factory=set)
    records: int = 0

    def add(self, hashed: pl.DataFrame) -> None:
        self.keys = pl.concat([self.keys, hashed["key"].unique()]).sort()
        self.tenant_ids.update(hashed["tenant_id"].unique())
        self.records += hashed.height

    def among(self, records: pl.DataFrame) -> pl.DataFrame:
        keys = records["key"].hash()
        is_doubtful = self.keys.search_sorted(keys, "left") < self.keys.search_sorted(keys, "right")
        return records.select(*_FACTS, *BODY).filter(is_doubtful)


def before_images_follow(backends: Backends, since: datetime | None) -> Findings:
    found, counts, erased = Findings(), tenant_raw.counts(backends, since), ErasedRows(backends)
    truncated = dict(backends.state.index.truncations().select("table", "source_ms").rows())
    for entity in backends.catalog.entities.values():
        doubtful = _Doubtful()
        pieces = _comparable(backends, entity, tenant_raw.records(backends, entity, since, _hashed))
        by_hash = (piece.with_columns(pl.col("key").hash()) for piece in pieces)  # numbers sort faster than text
        for hashed in _by_key(by_hash, counts[entity.name] // _HASHED_PER_WHOLE):
            changes = row_histories.in_order(hashed).with_columns(follows=_plainly_follows()).filter("must_follow")
            found.checked += changes.height
            doubtful.add(hashed.join(changes.filter(~pl.col("follows")), on="key", how="semi"))
        pieces = tenant_raw.records(backends, entity, since, doubtful.among, doubtful.tenant_ids)
        # Housekeeping may have redacted a row's earlier versions, and not yet its later ones.
        pieces = (redacting.redacted(erased, piece) for piece in _comparable(backends, entity, pieces))
        for records in _by_key(pieces, doubtful.records):
            found.add(row_histories.gaps(entity, records, truncated.get(entity.name)))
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


def _comparable(backends: Backends, entity: Entity, pieces: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    """The records that have a binlog position, with `is_repair`."""
    state, landing_id = backends.state, pl.col("landing_id")
    # Retention leaves gaps of its own.
    is_repair = landing_id.is_in(state.landing.baseline_ids()) | (landing_id < _whole_from(backends))
    # A message that is held is not lost, and `status` already points to it.
    is_incomplete = pl.col("key").is_in(list(state.held.row_keys(entity.name).values()))
    for piece in pieces:
        yield (
            piece.filter(pl.col("file").is_not_null(), ~is_incomplete)
            .with_columns(is_repair=is_repair)
            .drop(landing_id)
        )


def _by_key(pieces: Iterable[pl.DataFrame], rows: int) -> Iterator[pl.DataFrame]:
    """A row's history can be spread over tenants, so all of a table's records are regrouped by key."""
    with spool(buckets_for(rows)) as spooled:
        for piece in pieces:
            spooled.add(piece, "key")
        yield from spooled


def _whole_from(backends: Backends) -> str:
    """A state store that was rebuilt has no note of how far retention had got."""
    hour, days = backends.state.notes.get(RETAINED_FROM, ""), backends.settings.raw_days
    return f"{hour}z" if hour else "" if days is None else id_at(now() - timedelta(days=days))
