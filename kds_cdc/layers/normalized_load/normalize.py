"""Tenant RAW to load files: each row's latest version, or all of them, typed, as Parquet by tenant and entity."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import parquet
from kds_cdc.catalog import lake
from kds_cdc.catalog.column_types import Columns, Kind
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.messages import Cause, RejectedError
from kds_cdc.catalog.staging_columns import LOAD_METADATA, staging_name
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.debezium import events, frames, keys, order
from kds_cdc.debezium.envelope import read_envelope
from kds_cdc.debezium.shapes import Shape
from kds_cdc.layers.landing_raw import landing
from kds_cdc.layers.normalized_load import load_values, source_schemas
from kds_cdc.layers.tenant_raw import raw_format
from kds_cdc.layers.tenant_raw.raw_format import IS_RETRACTION
from kds_cdc.support import stored_files
from kds_cdc.support.batching import Job
from kds_cdc.support.erased_rows import ErasedRows

MAX_STAGING_COLUMNS = 1_200
"""Redshift allows 1,600, and workers that widen a table at the same moment can each pass this a little."""
BYTES_PER_VALUE = 24
"""Roughly what a value takes once it is loaded, beside any long text."""

Part = tuple[pl.DataFrame, list[pl.Series]]
"""RAW records of one shape, and their decoded columns."""


class _Work(NamedTuple):
    """As much of a job as a worker process needs."""

    id: str
    tenants: dict[str, Tenant]
    raw_keys: list[str]
    max_text_bytes: int | None
    rejected: list[pl.DataFrame]


class _File(NamedTuple):
    tenant_id: str
    key: str
    data: bytes
    counts: dict[str, int]
    rows: int
    bytes: int


def normalize(backends: Backends, job: Job) -> None:
    """A worker process may make the files, but the lease's holder writes them, so none appears after it has died."""
    work = _Work(
        job.id, job.tenants, list(stored_files.of(backends.lake, job.inputs)), backends.warehouse.max_text_bytes, []
    )
    files, rejected = job.decode(_decoded, work)
    job.rejected.extend(rejected)
    backends.lake.put({file.key: file.data for file in files})
    for file in files:
        batch = job.outputs[file.tenant_id]
        batch.objects[file.key] = len(file.data)
        batch.add(file.counts, file.rows, file.bytes)


def _decoded(backends: Backends, work: _Work) -> tuple[list[_File], list[pl.DataFrame]]:
    return list(_load_files(backends, work)), work.rejected


def _load_files(backends: Backends, job: _Work) -> Iterator[_File]:
    erased = ErasedRows(backends)
    for entity in backends.catalog.entities.values():
        if not (files := [key for key in job.raw_keys if lake.partition(key, "entity") == entity.name]):
            continue
        records = raw_format.decode(backends.lake.get(files))
        chosen = _chosen(records, entity)
        decoded = _decode(backends, job, entity, chosen.filter(~IS_RETRACTION))
        rows = _rows(backends, job, entity, decoded.values(), chosen.filter(IS_RETRACTION), erased)
        shapes = [(shape, of_shape) for shape, (of_shape, _) in decoded.items()]
        shapes += () if entity.history else _superseded_schemas(backends, entity, records)
        source_schemas.note(backends.state, entity, shapes)
        size = rows.width * BYTES_PER_VALUE + int(chosen["size"].sum()) // max(4 * rows.height, 1)
        figures = {entity.name: pl.col("_current"), "rows_with_cut_text": pl.col("_cut_columns").is_not_null()}
        totals = rows.select("tenant_id", **figures).filter(entity.name).group_by("tenant_id").sum()
        counts = totals.rows_by_key("tenant_id", named=True, unique=True)
        for (tenant_id,), height, data in parquet.encode_groups(rows.rechunk().to_arrow(), ["tenant_id"]):
            key = lake.load_key(job.tenants[tenant_id], entity.name, job.id)
            own = {name: count for name, count in counts.get(tenant_id, {}).items() if count}
            yield _File(tenant_id, key, data, own, own.get(entity.name, 0), height * size)


def _chosen(records: pl.DataFrame, entity: Entity) -> pl.DataFrame:
    """Each row's latest record, marked `is_latest`, and its other versions if the entity has a history."""
    records = records.with_row_index("n")
    current = records.select("n", "current", "revision", "tenant_id", "key").filter("current").sort("revision")
    latest = current.unique(("tenant_id", "key"), keep="last")["n"].implode()
    records = records.with_columns(is_latest=pl.col("n").is_in(latest), occurrence=pl.lit(0, pl.Int64))
    if not entity.history:
        return records.filter("is_latest")
    versions = raw_format.distinct_versions(records, "tenant_id")
    return pl.concat([versions, records.filter("is_latest", ~pl.col("n").is_in(versions["n"].implode()))])


def _rows(
    backends: Backends,
    job: _Work,
    entity: Entity,
    decoded: Iterable[Part],
    retractions: pl.DataFrame,
    erased: ErasedRows,
) -> pl.DataFrame:
    """One entity's load rows, sorted by tenant."""
    rules = backends.catalog.rules
    parts = [(of_shape, load_values.protect(entity, values, rules, erased)) for of_shape, values in decoded]
    parts = _within_column_limit(backends, job, entity, parts)
    seen: Columns = {}
    for _, values in parts:
        seen = entity.widened(seen, {staging_name(one.name): frames.column_type(one.dtype) for one in values})
    wanted = {name.lower() for name in seen}
    columns = {
        name: type_
        for name, type_ in backends.state.columns.widen(entity, seen).items()
        if name.lower() in wanted and type_.kind is not Kind.UNKNOWN
    }
    if not retractions.is_empty() or not parts:
        parts.append((retractions, []))
    rows = pl.concat(_assembled(job, entity, of_shape, values, columns) for of_shape, values in parts)
    return rows.sort("tenant_id")


def _decode(backends: Backends, job: _Work, entity: Entity, records: pl.DataFrame) -> dict[Shape, Part]:
    reader, table = landing.reader(backends), entity.name
    decoded: dict[Shape, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    rejected = []
    deletes = (records["op"] == events.DELETE).to_list()
    for n, (head, tail) in enumerate(events.heads_and_tails(records)):
        try:
            row = reader.row_again(head, tail, table, deletes[n])
        except RejectedError as rejection:
            rejected.append((n, rejection.cause.value, rejection.detail))
            continue
        indexes, rows = decoded[row.shape]
        indexes.append(n)
        rows.append(row)
    if rejected:
        indexes, causes, details = map(list, zip(*rejected, strict=True))
        faults = records[indexes].with_columns(cause=pl.Series(causes), detail=pl.Series(details, dtype=pl.String))
        job.rejected.append(faults.drop("head", "tail"))
    return {shape: (records[indexes], frames.to_columns(shape, rows)) for shape, (indexes, rows) in decoded.items()}


def _within_column_limit(backends: Backends, job: _Work, entity: Entity, parts: list[Part]) -> list[Part]:
    """Columns add up over time. Rows that have a value for one too many are quarantined, so the others go on."""
    known = [*backends.state.columns.of(entity), *(staging_name(one.name) for _, values in parts for one in values)]
    surplus = set(list(dict.fromkeys(map(str.lower, known)))[MAX_STAGING_COLUMNS:])
    if not surplus:
        return parts
    detail = f"The table would have more than {MAX_STAGING_COLUMNS} columns. Name some in dropped_columns, and replay."
    kept = []
    for records, values in parts:
        fits = pl.repeat(True, records.height, eager=True)
        for one in values:
            fits &= one.is_null() | (staging_name(one.name).lower() not in surplus)
        faults = records.filter(~fits).with_columns(cause=pl.lit(Cause.UNSAFE_SCHEMA.value), detail=pl.lit(detail))
        job.rejected.append(faults.drop("head", "tail"))
        columns = [one.filter(fits) for one in values if staging_name(one.name).lower() not in surplus]
        kept.append((records.filter(fits), columns))
    return kept


def _superseded_schemas(
    backends: Backends, entity: Entity, records: pl.DataFrame
) -> Iterator[tuple[Shape, pl.DataFrame]]:
    """The earliest record of each schema block, which a newer version may have kept from being decoded."""
    earliest = records.filter(~IS_RETRACTION, order.made_ms() == order.made_ms().min().over("head")).unique("head")
    for n, (head, tail) in enumerate(events.heads_and_tails(earliest)):
        with suppress(RejectedError):
            yield landing.reader(backends).row(head, read_envelope(head, tail), entity.name).shape, earliest[n]


def _assembled(
    job: _Work, entity: Entity, records: pl.DataFrame, values: list[pl.Series], columns: Columns
) -> pl.DataFrame:
    """The metadata, then `columns` in their order and types."""
    found: dict[str, pl.Series] = {}
    types = {name.lower(): type_ for name, type_ in columns.items()}
    for one in values:
        if (name := staging_name(one.name).lower()) in types:
            widened = frames.widen(one, types[name])
            found[name] = widened.fill_null(found[name]) if name in found else widened

    def reference(*names: str | None) -> pl.Expr:
        parts = [one for name in names for one in values if one.name.lower() == name]
        return pl.lit(keys.of_columns(parts) if parts and len(parts) == len(names) else None, pl.String)

    for name in types.keys() - found.keys():
        found[name] = pl.Series(dtype=frames.dtype(types[name])).clear(records.height)
    source = [found[name.lower()].alias(name) for name in columns]
    source, cut_columns = load_values.fit(source, job.max_text_bytes, records.height)
    companies = {tenant_id: tenant.company_id for tenant_id, tenant in job.tenants.items()}
    metadata = order.with_place(records).with_columns(
        company_id=pl.col("tenant_id").replace_strict(companies, return_dtype=pl.String),
        _key="key",
        _parent_key=reference(*entity.parent_key),
        _bump_key=reference(entity.bump_column),
        _claimant_key="claimant",
        _deleted="deleted",
        _unseen=pl.col("unseen").fill_null(False),
        _op="op",
        _position=order.position(),
        _source_at=pl.from_epoch("source_ms", "ms").cast(pl.Datetime("us")),
        _cut_columns=cut_columns,
        _revision="revision",
        _landing_id="landing_id",
        _landing_offset="landing_offset",
        _load_batch_id=pl.lit(job.id),
        _version_id=raw_format.version_id(),
        _sequence=pl.col("sequence").fill_null(0),
        _made_at=pl.from_epoch(order.made_ms(), "ms").cast(pl.Datetime("us")),
        _place="place",
        _sent_ns=pl.col("emitted_ns").fill_null(0),
        _retracted=IS_RETRACTION,
        _current="is_latest",
    )
    return metadata.select(list(LOAD_METADATA)).hstack(source)
