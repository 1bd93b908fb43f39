"""One table's extract beside staging, a bucket of keys at a time. Reconciling and repairing both start here."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import msgspec
import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.catalog.column_types import TEXT, Kind
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.staging_columns import staging_name
from kds_cdc.debezium import frames, keys
from kds_cdc.debezium.order import JITTER_MS
from kds_cdc.layers.normalized_load import load_values
from kds_cdc.operations.common import warehouse_rows
from kds_cdc.operations.proof import extracts
from kds_cdc.operations.proof.extracts import KEY, Extract
from kds_cdc.operations.proof.formats.form import CsvForm
from kds_cdc.operations.proof.spool import spool
from kds_cdc.support.erased_rows import ErasedRows

_METADATA = pl.Schema(
    {
        "tenant_id": pl.String(),
        "_key": pl.String(),
        "_deleted": pl.Boolean(),
        "_position": pl.String(),
        "_source_at": pl.Datetime("us"),
    }
)
_ROWS = pl.Schema({"guid": pl.String(), "tenant_id": pl.String()})
_CELLS = pl.Schema(_ROWS | dict.fromkeys(("column", "source", "staging"), pl.String()))


@dataclass(frozen=True)
class Drift:
    """Rows are named by `tenant_id`, and by their key in `guid`."""

    text: pl.DataFrame
    """The extract's rows in this bucket."""
    matched: pl.DataFrame
    missing: pl.DataFrame
    extra: pl.DataFrame
    cells: pl.DataFrame
    """A row for each value that differs, with its `column`, and both sides as text."""
    changed_since: int
    """Rows that were left out because the feed changed them after the extract was taken."""


@contextmanager
def read(backends: Backends, entity: Entity, path: Path, form: CsvForm) -> Iterator[Extract]:
    with extracts.read(backends, entity, path, form, warehouse_rows.count(backends, entity.staging_table)) as extract:
        yield extract


def compare(backends: Backends, extract: Extract, taken_at: datetime | None) -> Iterator[Drift]:
    entity, erased = extract.entity, ErasedRows(backends)
    names = {*_METADATA, *map(staging_name, extract.columns)}
    with spool(extract.spooled.buckets) as staged:
        for page in warehouse_rows.pages(backends, entity.staging_table, "_key", names):
            staged.add(page, "_key")
        for bucket in range(staged.buckets):
            rows = pl.concat([_METADATA.to_frame(), staged.bucket(bucket)], how="diagonal")
            text = _without_removed_stores(backends, entity, extract.text(bucket))
            yield _drift(backends, extract, text, rows, taken_at, erased)


def _without_removed_stores(backends: Backends, entity: Entity, text: pl.DataFrame) -> pl.DataFrame:
    """The source still has the rows of removed stores, and they must not count as missing."""
    if not (removed := list(backends.state.tenants.removed())):
        return text
    if not entity.parent and entity.store_column in text.columns:
        return text.filter(~keys.of_columns([text[entity.store_column]]).is_in(removed).fill_null(False))
    theirs = backends.state.index.latest(entity.name, "key", text[KEY]).filter(pl.col("store").is_in(removed))
    return text.filter(~pl.col(KEY).is_in(theirs["key"].implode()))


def is_after(taken_at: datetime, written_at: pl.Expr, is_streamed: pl.Expr) -> pl.Expr:
    """Whether a version may be newer than the extract. MySQL stamps a statement some time before it commits."""
    margin = timedelta(milliseconds=JITTER_MS)
    return (written_at > pl.when(is_streamed).then(taken_at - margin).otherwise(taken_at)).fill_null(False)


def _drift(
    backends: Backends,
    extract: Extract,
    text: pl.DataFrame,
    staged: pl.DataFrame,
    taken_at: datetime | None,
    erased: ErasedRows,
) -> Drift:
    is_newer = is_after(taken_at, pl.col("_source_at"), pl.col("_position").is_not_null()) if taken_at else False
    newer = staged.filter(is_newer)["_key"].unique().implode()
    live = staged.filter(~pl.col("_deleted"), ~pl.col("_key").is_in(newer)).sort("_key", "tenant_id")
    source = text.filter(~pl.col(KEY).is_in(newer)).sort(KEY)
    is_paired = pl.col("_key").is_in(source[KEY].implode()) & pl.col("_key").is_first_distinct()
    paired, is_staged = live.filter(is_paired), source[KEY].is_in(live["_key"].implode())
    if extract.null is not None:
        extract.typed(text, strict=True)  # in CSV, an odd value is more likely its spelling than drift
    return Drift(
        text,
        matched=paired.select(guid="_key", tenant_id="tenant_id"),
        missing=source.filter(~is_staged).select(guid=KEY, tenant_id=pl.lit(None, pl.String)),
        extra=live.filter(~is_paired).select(guid="_key", tenant_id="tenant_id"),
        cells=_cells(backends, extract, source.filter(is_staged), paired, erased),
        changed_since=newer.list.len().item(),
    )


def _cells(
    backends: Backends, extract: Extract, text: pl.DataFrame, staged: pl.DataFrame, erased: ErasedRows
) -> pl.DataFrame:
    """`text` and `staged` have the same keys in the same order."""
    found = [_CELLS.to_frame()]
    if text.is_empty():
        return found[0]
    columns, unfit = extract.typed(text, strict=False)
    plain = {one.name: one for one in columns}
    protected = load_values.protect(extract.entity, columns, backends.catalog.rules, erased)
    for wanted in load_values.fit(protected, backends.warehouse.max_text_bytes, text.height)[0]:
        name = wanted.name
        actual = staged.get_column(staging_name(name), default=wanted.clear(text.height))
        # Until a replay, rows that were loaded before a privacy setting still hold the source's value.
        is_same = _same(wanted, actual) | _same(plain[name], actual)
        if extract.null is not None and actual.dtype == pl.String:
            is_same |= text[name].is_null() & _spelled_like_null(backends, extract, name, actual)
        if actual.dtype.is_temporal():  # MySQL's zero date arrives as NULL, or as the first day of 1970
            is_same |= text[name].str.starts_with("0000-").fill_null(False) & actual.to_physical().eq_missing(0)
        differs = ~is_same | unfit[name]
        if differs.any():
            is_shown = unfit[name] & ((extract.entity.name, name) not in backends.catalog.rules.hashed)
            source = text[name].zip_with(is_shown, frames.widen(wanted, TEXT))
            cells = {"guid": text[KEY], "tenant_id": staged["tenant_id"], "column": name}
            found.append(
                pl.DataFrame(cells | {"source": source, "staging": frames.widen(actual, TEXT)}).filter(differs)
            )
    return pl.concat(found)


def _spelled_like_null(backends: Backends, extract: Extract, name: str, actual: pl.Series) -> pl.Series:
    spelling = pl.Series(name, [extract.null], pl.String)
    (protected,) = load_values.protect(extract.entity, [spelling], backends.catalog.rules)
    return actual.is_in([extract.null, protected.item()]).fill_null(False)


def _same(wanted: pl.Series, actual: pl.Series) -> pl.Series:
    if actual.null_count() == actual.len():
        return wanted.is_null()
    common = frames.column_type(wanted.dtype).widen(frames.column_type(actual.dtype))
    wanted, actual = frames.widen(wanted, common), frames.widen(actual, common)
    is_same = wanted.eq_missing(actual)
    if common.kind is Kind.DOUBLE:
        # A spreadsheet keeps 15 digits, and Debezium sends a FLOAT with digits that MySQL does not print.
        is_float = (actual != actual.round()) & (wanted.cast(pl.Float32).cast(pl.Float64) == actual)
        return is_same | (wanted.is_close(actual, rel_tol=1e-14) | is_float).fill_null(False)
    if common.kind is Kind.TEXT:
        places = (~is_same & wanted.str.contains(r'^[\[{"]') & actual.is_not_null()).arg_true()
        if not places.is_empty():
            is_same.scatter(places, list(map(is_same_json, wanted[places], actual[places], strict=True)))
    return is_same


def is_same_json(one: str, other: str) -> bool:
    """MySQL and Debezium space a JSON column differently."""
    try:
        first, second = (msgspec.json.encode(msgspec.json.decode(text), order="sorted") for text in (one, other))
    except msgspec.DecodeError, RecursionError:
        return False
    return first == second
