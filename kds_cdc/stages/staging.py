"""Load files to staging: one COPY for each table and file schema, then one merge, for however many tenants."""

from collections import Counter, defaultdict
from typing import NamedTuple

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import parquet
from kds_cdc.backends.warehouse import Session, Table, quote
from kds_cdc.model import frames, lake
from kds_cdc.model.column_types import DOUBLE, Columns, ColumnType
from kds_cdc.model.entities import BUMPS, ENTITIES, Entity
from kds_cdc.model.staging_columns import LOAD_METADATA, METADATA, types_of
from kds_cdc.stages import source_schemas, sql, warehouse_tables
from kds_cdc.stages.batching import Job

BYTES_PER_KEY = 300
"""What curating and exporting a row takes, roughly."""


class _Load(NamedTuple):
    table: str
    columns: dict[str, str]
    """The SQL for the value of each quoted staging column."""


def stage(backends: Backends, job: Job) -> None:
    files = {entity: _files_by_schema(backends, job, entity) for entity in ENTITIES.values()}
    with (
        warehouse_tables.prepared(backends, job.database) as (session, catalog),
        warehouse_tables.fenced_job(backends, session, job),
    ):
        for entity, by_schema in files.items():
            loads = []
            for number, (columns, sizes) in enumerate(by_schema):
                table = Table(f"load_{entity.name}_{number}", columns, distribution_key="_key")
                session.load(table, backends.lake, sizes)
                loads.append(_Load(table.name, _values(session, columns, catalog[entity.staging_table])))
            if loads:
                _merge(session, job, entity, loads)
            tenants = session.literals(job.tenants)
            source_schemas.fill_added_columns(backends, session, entity, catalog[entity.staging_table], tenants)
            if job.rebuilt:
                rebuilt = session.literals(job.rebuilt)
                session.execute(
                    f"DELETE FROM {entity.staging_table} WHERE tenant_id IN ({rebuilt}) AND _batch_id IS NULL"
                )
    for upstream in job.inputs:
        job.outputs[str(upstream.tenant_id)].add(upstream.counts, upstream.rows, upstream.rows * BYTES_PER_KEY)


def _files_by_schema(backends: Backends, job: Job, entity: Entity) -> list[tuple[Columns, dict[str, int]]]:
    """All the files of one entity and load batch have the same columns, so one of them is enough to look at."""
    by_batch: dict[str, dict[str, int]] = defaultdict(dict)
    for batch in job.inputs:
        own = (key for key in batch.objects if lake.partition(key, "entity") == entity.name)
        by_batch[batch.id] |= {key: batch.objects[key] for key in own}
    groups = [sizes for sizes in by_batch.values() if sizes]
    samples = backends.lake.get([min(sizes, key=sizes.__getitem__) for sizes in groups])
    by_schema: dict[str, tuple[Columns, dict[str, int]]] = {}
    for sizes, sample in zip(groups, samples, strict=True):
        columns = frames.columns_of(parquet.scan([sample]).collect_schema()) | types_of(LOAD_METADATA)
        by_schema.setdefault(repr(columns), (columns, {}))[1].update(sizes)
    return list(by_schema.values())


def _values(session: Session, loaded: Columns, staged: Columns) -> dict[str, str]:
    """A column that does not fit was removed or retyped by a replay, which is going to stage these rows again."""
    targets = {name.lower(): type_ for name, type_ in staged.items()} | types_of(METADATA)
    return {
        quote(name): session.cast(f"loaded.{quote(name)}", type_, targets[name.lower()])
        for name, type_ in loaded.items()
        if name.lower() in targets and _fits(type_, targets[name.lower()])
    }


def _fits(loaded: ColumnType, staged: ColumnType) -> bool:
    return staged.widen(loaded) == staged or (staged == DOUBLE and loaded.is_number)


def _merge(session: Session, job: Job, entity: Entity, loads: list[_Load]) -> None:
    relations = {"_parent_key": entity.parent, "_bump_key": entity.bump_column and BUMPS.name}
    load_batches = Counter(str(batch.tenant_id) for batch in job.inputs)
    sql.run(
        session,
        "merge",
        entity=entity,
        staging=entity.staging_table,
        loads=loads,
        relations={column: related for column, related in relations.items() if related},
        tenants=session.literals(job.tenants),
        loaded_twice=session.literals(tenant_id for tenant_id, count in load_batches.items() if count > 1),
        batch_id=session.literal(job.id),
    )
