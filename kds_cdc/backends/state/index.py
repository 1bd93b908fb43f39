"""What promotion knows of the source, as frames: each row's newest version, truncations, epochs and ledgers."""

from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from typing import Any

import polars as pl
from sqlalchemy import Integer, Select, Table, delete, select
from xxhash import xxh32_intdigest

from kds_cdc.backends.objects import ObjectStore
from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.index_archive import IndexArchive
from kds_cdc.backends.state.tables import (
    epochs,
    former_claims,
    latest_versions,
    ledgers,
    truncation_progress,
    truncations,
)

RECORD = pl.Schema(
    dict.fromkeys(("key", "landing_id", "op", "file"), pl.String())
    | dict.fromkeys(("landing_offset", "server_id", "pos", "row", "source_ms", "emitted_ns", "images"), pl.Int64())
    | dict.fromkeys(("own_store", "parent", "bump", "claimant", "store"), pl.String())
    | dict.fromkeys(("gtid", "values_from", "older", "copies"), pl.String())
    | dict.fromkeys(("soft_deleted", "truncated", "discarded", "assigned"), pl.Boolean())
    | dict.fromkeys(("baseline", "contested", "inherits_store", "inherits_parent", "unseen"), pl.Boolean())
)
"""A stored latest version, field by field. A change here needs a migration.

Messages are named as `landing_id:offset`. `older` lists the row's earlier versions, oldest first, and `copies` its
other messages. `values_from`: for a delete that lacks the row's values, the message that has them. `contested`: the
evidence on its order has conflicted, so each pass that touches the row reads all of these. `claimant`: for a bump that
names no item, the item that names it. `assigned`: the store's tenant RAW holds this version. `unseen`: only the
row's delete has been seen.
"""
LATEST = pl.Schema({"id": pl.Int64(), "table": pl.String(), **RECORD})

_PACKED_AT_ONCE = 8_000
_STORED = select(latest_versions.c.id, latest_versions.c.table, latest_versions.c.record)
_END = "\0"
"""Ends a CSV record. No text that promotion handles has a NUL."""


def _hashes(guids: pl.Series) -> pl.Series:
    """The hashes are stored, and Polars' own hash can differ between releases and machines."""
    values = [None if guid is None else xxh32_intdigest(guid) for guid in guids.cast(pl.Binary).to_list()]
    return pl.Series(values, dtype=pl.Int64) - (1 << 31)


def _packed(rows: pl.DataFrame) -> pl.DataFrame:
    lines = rows.select(RECORD.names()).write_csv(include_header=False, line_terminator=_END, quote_style="non_numeric")
    hashes = {f"{column}_hash": _hashes(rows[column]) for column in ("parent", "bump")}
    return rows.select("table", "key_hash", record=pl.Series(lines.split(_END)[:-1]), **hashes)


class Index:
    def __init__(self, database: Database, lake: Callable[[], ObjectStore]) -> None:
        self._database = database
        self.archive = IndexArchive(database, lake)

    def latest(self, table: str, column: str, guids: pl.Series) -> pl.DataFrame:
        """The table's latest versions whose `key`, `parent` or `bump` is one of the guids."""
        if (guids := guids.drop_nulls()).is_empty():
            return LATEST.to_frame()
        recent = self._recent(table, column, guids)
        sought = guids.filter(~guids.is_in(recent["key"].implode())) if column == "key" else guids
        if not (files := self.archive.find(table, column, sought)):
            return recent
        archived = pl.concat(files).unique("key", keep="first").select(LATEST.names())
        if column != "key":  # a row's newer version may name another parent or bump
            newest = self.latest(table, "key", archived["key"])
            archived = newest.filter(pl.col("id") < 0, pl.col(column).is_in(guids.implode()))
        return pl.concat([recent, archived.join(recent, on="key", how="anti")])

    def _recent(self, table: str, column: str, guids: pl.Series) -> pl.DataFrame:
        matches = self._database.among(latest_versions.c[f"{column}_hash"], _hashes(guids).unique().sort().to_list())
        return self._latest(table, _STORED.where(matches)).filter(pl.col(column).is_in(guids.implode()))

    def written_first(self, limit: int) -> pl.DataFrame:
        """The latest versions, of any table, that have gone unchanged for longest. Each write gives a new id."""
        return self._latest(None, _STORED.order_by(latest_versions.c.id).limit(limit))

    def restore(self, table: str) -> bool:
        """Take one archived file of the table back, for whoever must see all its rows. False if there is none."""
        if not (newest := self.archive.newest(table)):
            return False
        key, rows = newest
        with self._database.transaction():
            self.put_latest(rows.join(self._recent(table, "key", rows["key"]), on="key", how="anti"))
            self.archive.forget(key)
        return True

    def latest_after(self, table: str, after_id: int, limit: int) -> pl.DataFrame:
        """The table's next latest versions, in the order of their ids. Archived rows are left out until `restore`."""
        return self._latest(
            table, _STORED.where(latest_versions.c.id > after_id).order_by(latest_versions.c.id).limit(limit)
        )

    def put_latest(self, frame: pl.DataFrame) -> None:
        """A row that has an `id` replaces the stored version with that id."""
        with self._database.transaction():
            for table in frame["table"].unique().sort():
                rows = frame.filter(table=table)
                # In hash order, the largest index is written from one end to the other.
                rows = rows.with_columns(key_hash=_hashes(rows["key"])).sort("key_hash")
                for piece in rows.iter_slices(_PACKED_AT_ONCE):
                    self._database.append(latest_versions, _packed(piece))
            # Last, or SQLite would reuse the ids, and the comparison with a TRUNCATE would pass over the new rows.
            self.remove_latest(frame["id"].drop_nulls().to_list())

    def remove_latest(self, ids: Collection[int]) -> None:
        self._database.execute(delete(latest_versions).where(self._database.among(latest_versions.c.id, ids)))

    def former_claims(self, column: str, guids: pl.Series) -> pl.DataFrame:
        matches = self._database.among(former_claims.c[column], guids.to_list())
        return self._frame(select(former_claims).where(matches))

    def has_former_claims(self) -> bool:
        return self._database.has_rows(select(former_claims))

    def add_former_claims(self, frame: pl.DataFrame) -> None:
        self._database.upsert(former_claims, frame.to_dicts(), replace=False)

    def truncations(self) -> pl.DataFrame:
        """Each table's TRUNCATE events, oldest first."""
        return self._frame(select(truncations).order_by(truncations.c.id)).drop("id").with_columns(baseline=False)

    def put_truncations(self, frame: pl.DataFrame) -> None:
        self._replace(truncations, frame.with_row_index("id"))

    def truncation_progress(self) -> dict[str, int]:
        """For each table that is being compared with a new watermark, the id of the last row that has been."""
        return dict(map(tuple, self._database.rows(select(truncation_progress))))

    def put_truncation_progress(self, progress: Mapping[str, int]) -> None:
        self._replace(
            truncation_progress, pl.DataFrame({"table": list(progress), "compared_to": list(progress.values())})
        )

    def epochs(self) -> pl.DataFrame:
        return self._frame(select(epochs).order_by(epochs.c.id))

    def put_epochs(self, frame: pl.DataFrame) -> None:
        self._replace(epochs, frame.with_row_index("id"))

    def ledgers(self, first_place: int, last_place: int) -> pl.DataFrame:
        """The ledgers whose coordinate range overlaps the given one."""
        overlaps = (ledgers.c.last_place >= first_place, ledgers.c.first_place <= last_place)
        return self._frame(select(ledgers).where(*overlaps))

    def add_ledger(self, batch_id: str, first_place: int, last_place: int) -> None:
        self._database.upsert(ledgers, [{"batch_id": batch_id, "first_place": first_place, "last_place": last_place}])

    def remove_ledgers(self, batch_ids: Collection[str]) -> None:
        self._database.execute(delete(ledgers).where(self._database.among(ledgers.c.batch_id, batch_ids)))

    def _latest(self, table: str | None, query: Select[Any]) -> pl.DataFrame:
        found = self._frame(query.where(latest_versions.c.table == table) if table else query)
        if found.is_empty():
            return LATEST.to_frame()
        lines = found["record"].str.join(_END).item().encode()
        return found.drop("record").hstack(pl.read_csv(lines, has_header=False, schema=RECORD, eol_char=_END))

    def _frame(self, query: Select[Any]) -> pl.DataFrame:
        schema = {one.name: pl.Int64 if isinstance(one.type, Integer) else pl.String for one in query.selected_columns}
        with self._database.connect() as connection, closing(connection.execute(query)) as result:
            rows = result.cursor.fetchall()  # SQLAlchemy's own rows take three times as long
        return pl.DataFrame(dict(zip(schema, zip(*rows, strict=True), strict=False)), schema)

    def _replace(self, table: Table, frame: pl.DataFrame) -> None:
        with self._database.transaction():
            self._database.execute(delete(table))
            self._database.append(table, frame.select(table.c.keys()))
