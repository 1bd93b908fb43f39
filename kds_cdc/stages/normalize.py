"""Tenant RAW to load files: each row's current version, typed, in a Parquet file for each tenant and entity."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import parquet
from kds_cdc.model import events, frames, lake, order
from kds_cdc.model.batches import Layer
from kds_cdc.model.column_types import Columns, Kind
from kds_cdc.model.entities import ENTITIES, Entity
from kds_cdc.model.envelope import read_envelope
from kds_cdc.model.messages import Cause, RejectedError
from kds_cdc.model.shapes import Shape
from kds_cdc.model.staging_columns import LOAD_METADATA, staging_name
from kds_cdc.model.tenants import Tenant
from kds_cdc.stages import landing, load_values, source_schemas
from kds_cdc.stages.batching import Job
from kds_cdc.stages.promotion import raw
from kds_cdc.stages.promotion.outcomes import quarantine_promoted
from kds_cdc.stages.promotion.raw import RETRACTION
from kds_cdc.stages.second_process import SecondProcess

MAX_STAGING_COLUMNS = 1_200
"""Redshift allows 1,600, and workers that widen a table at the same moment can each pass this a little."""
BYTES_PER_VALUE = 24
"""Roughly what a value takes once it is loaded, beside any long text."""
_IS_RETRACTION = pl.col("kind") == RETRACTION

Part = tuple[pl.DataFrame, list[pl.Series]]
"""RAW records of one shape, and their decoded columns."""


class _Work(NamedTuple):
    """As much of a job as another process needs."""

    id: str
    tenants: dict[str, Tenant]
    raw_keys: list[str]


class _File(NamedTuple):
    tenant_id: str
    key: str
    data: bytes
    counts: dict[str, int]
    rows: int
    bytes: int


def normalize(backends: Backends, job: Job, second: SecondProcess | None = None) -> None:
    """The files are put by the process that holds the lease, so that none can appear once it is seen to have died."""
    work = _Work(job.id, job.tenants, [key for batch in job.inputs for key in batch.objects])
    files = list(second.run(_load_files, work) if second else _load_files(backends, work))
    backends.lake.put({file.key: file.data for file in files})
    for file in files:
        batch = job.outputs[file.tenant_id]
        batch.objects[file.key] = len(file.data)
        batch.add(file.counts, file.rows, file.bytes)


def _load_files(backends: Backends, job: _Work) -> Iterator[_File]:
    erased = backends.state.decisions.erased()
    for entity in ENTITIES.values():
        keys = [key for key in job.raw_keys if lake.partition(key, "entity") == entity.name]
        if not keys:
            continue
        records = raw.decode(backends.lake.get(keys))
        newest = (
            records.filter("current").sort("revision").unique(("tenant_id", "key"), keep="last", maintain_order=True)
        )
        decoded = _decode(backends, job, entity, newest.filter(~_IS_RETRACTION))
        rows = _rows(backends, job, entity, decoded.values(), newest.filter(_IS_RETRACTION), erased)
        shapes = [(shape, of_shape) for shape, (of_shape, _) in decoded.items()]
        source_schemas.note(backends, entity, [*shapes, *_superseded_schemas(backends, entity, records)])
        size = rows.width * BYTES_PER_VALUE + int(newest["size"].sum()) // max(4 * rows.height, 1)
        cut = dict(rows.drop_nulls("_cut_columns")["tenant_id"].value_counts().iter_rows())
        for (tenant_id,), count, data in parquet.encode_groups(rows.rechunk().to_arrow(), ["tenant_id"]):
            key = lake.load_key(job.tenants[tenant_id], entity.name, job.id)
            counts = {entity.name: count} | ({"rows_with_cut_text": cut[tenant_id]} if tenant_id in cut else {})
            yield _File(tenant_id, key, data, counts, count, count * size)


def _rows(
    backends: Backends,
    job: _Work,
    entity: Entity,
    decoded: Iterable[Part],
    retractions: pl.DataFrame,
    erased: list[str],
) -> pl.DataFrame:
    """One entity's load rows, sorted by tenant."""
    rules = backends.settings.column_rules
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
    limit = backends.warehouse.max_text_bytes
    rows = pl.concat(_assembled(job, entity, of_shape, values, columns, limit) for of_shape, values in parts)
    return rows.sort("tenant_id")


def _decode(backends: Backends, job: _Work, entity: Entity, records: pl.DataFrame) -> dict[Shape, Part]:
    reader, table = landing.reader(backends), entity.name
    decoded: dict[Shape, tuple[list[int], list[Any]]] = defaultdict(lambda: ([], []))
    rejected = []
    for n, (head, tail) in enumerate(events.heads_and_tails(records)):
        try:
            row = reader.row(head, read_envelope(head, tail), table)
        except RejectedError as rejection:
            rejected.append((n, rejection.cause.value, rejection.detail))
            continue
        places, rows = decoded[row.shape]
        places.append(n)
        rows.append(row)
    if rejected:
        places, causes, details = map(list, zip(*rejected, strict=True))
        faults = records[places].with_columns(cause=pl.Series(causes), detail=pl.Series(details, dtype=pl.String))
        quarantine_promoted(backends.state, faults, Layer.NORMALIZED_LOAD, job.id)
    return {shape: (records[places], frames.to_columns(shape, rows)) for shape, (places, rows) in decoded.items()}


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
        quarantine_promoted(backends.state, faults, Layer.NORMALIZED_LOAD, job.id)
        columns = [one.filter(fits) for one in values if staging_name(one.name).lower() not in surplus]
        kept.append((records.filter(fits), columns))
    return kept


def _superseded_schemas(
    backends: Backends, entity: Entity, records: pl.DataFrame
) -> Iterator[tuple[Shape, pl.DataFrame]]:
    """The earliest record of each schema block, which a newer version may have kept from being decoded."""
    earliest = records.filter(~_IS_RETRACTION, order.made_ms() == order.made_ms().min().over("head")).unique("head")
    for n, (head, tail) in enumerate(events.heads_and_tails(earliest)):
        with suppress(RejectedError):
            yield landing.reader(backends).row(head, read_envelope(head, tail), entity.name).shape, earliest[n]


def _assembled(
    job: _Work, entity: Entity, records: pl.DataFrame, values: list[pl.Series], columns: Columns, limit: int | None
) -> pl.DataFrame:
    """The metadata, then `columns` in their order and types."""
    found: dict[str, pl.Series] = {}
    types = {name.lower(): type_ for name, type_ in columns.items()}
    for one in values:
        if (name := staging_name(one.name).lower()) in types:
            widened = frames.widen(one, types[name])
            found[name] = widened.fill_null(found[name]) if name in found else widened

    def guid(column: str | None) -> pl.Expr:
        return pl.lit(found.get(column or ""), pl.String).str.to_lowercase().replace("", None)

    for name in types.keys() - found.keys():
        found[name] = pl.Series(dtype=frames.dtype(types[name])).clear(records.height)
    source = [found[name.lower()].alias(name) for name in columns]
    source, cut_columns = load_values.fit(source, limit, records.height)
    companies = {tenant_id: tenant.company_id for tenant_id, tenant in job.tenants.items()}
    metadata = records.with_columns(
        company_id=pl.col("tenant_id").replace_strict(companies, return_dtype=pl.String),
        _key="key",
        _parent_key=guid(entity.parent_column),
        _bump_key=guid(entity.bump_column),
        _claimant_key="claimant",
        _deleted="deleted",
        _op="op",
        _position=order.position(),
        _source_at=pl.from_epoch("source_ms", "ms").cast(pl.Datetime("us")),
        _cut_columns=cut_columns,
        _revision="revision",
        _landing_id="landing_id",
        _landing_offset="landing_offset",
        _load_batch_id=pl.lit(job.id),
        _retracted=_IS_RETRACTION,
    )
    return metadata.select(list(LOAD_METADATA)).hstack(source)
