"""Load files to staging: one COPY for each table and file schema, then one merge, for however many tenants."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import parquet
from kds_cdc.backends.warehouse import Session, Table, quote
from kds_cdc.catalog import lake
from kds_cdc.catalog.column_types import DOUBLE, Columns, ColumnType
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.staging_columns import LOAD_METADATA, types_of
from kds_cdc.debezium import frames, order
from kds_cdc.kitchen.curated_tables import TICKET
from kds_cdc.layers.staging import added_columns, erased_values
from kds_cdc.support import migration, sql, warehouse_tables
from kds_cdc.support.batching import Job
from kds_cdc.support.erased_rows import ErasedRows
from kds_cdc.support.warehouse_tables import TRUNCATIONS, Existing

BYTES_PER_KEY = 300
"""What curating and exporting a row takes, roughly."""


class _Load(NamedTuple):
    table: str
    columns: Columns

    @property
    def latest(self) -> str:
        """The rows for staging. A load file of version 1 has no others."""
        return f"(SELECT * FROM {self.table} WHERE _current)" if "_current" in self.columns else self.table


def stage(backends: Backends, job: Job) -> None:
    files = {entity: _files_by_schema(backends, job, entity) for entity in backends.catalog.entities.values()}
    with migration.prepared(backends, job.database) as (session, _):
        # Copying is the slow part, and temporary tables need no lock, so other writers are not kept waiting for it.
        loads = {entity: _load(backends, session, entity, by_schema) for entity, by_schema in files.items()}
        with warehouse_tables.fenced_job(backends, session, job):
            existing = session.tables()  # another writer may have changed a column while this one waited
            tenants, erased = session.literals(job.tenants), ErasedRows(backends)
            for entity, own in loads.items():
                if own:
                    _merge(session, job, entity, own, existing)
                erased_values.empty(session, backends.catalog, erased, entity, existing, tenants)
                added_columns.fill(backends, session, entity, existing, tenants, erased)
                for name in entity.staged_tables if job.rebuilt else ():
                    rebuilt = session.literals(job.rebuilt)
                    session.execute(f"DELETE FROM {name} WHERE tenant_id IN ({rebuilt}) AND _batch_id IS NULL")
            _copy_truncations(session, backends.state.index.truncations())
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
        columns = frames.columns_of(parquet.scan([sample]).collect_schema())
        columns |= {name: type_ for name, type_ in types_of(LOAD_METADATA).items() if name in columns}
        by_schema.setdefault(repr(columns), (columns, {}))[1].update(sizes)
    return list(by_schema.values())


def _load(
    backends: Backends, session: Session, entity: Entity, by_schema: list[tuple[Columns, dict[str, int]]]
) -> list[_Load]:
    loads = []
    for number, (columns, sizes) in enumerate(by_schema):
        table = Table(f"load_{entity.name}_{number}", columns, distribution_key="_key")
        session.load(table, backends.lake, sizes)
        loads.append(_Load(table.name, columns))
    return loads


def _values(session: Session, loaded: Columns, staged: Columns) -> dict[str, str]:
    """A column that does not fit was removed or retyped by a replay, which is going to stage these rows again."""
    targets = {name.lower(): type_ for name, type_ in staged.items()}
    targets |= {name: type_ for name, type_ in types_of(LOAD_METADATA).items() if name in targets}
    return {
        quote(name): session.cast(f"loaded.{quote(name)}", type_, targets[name.lower()])
        for name, type_ in loaded.items()
        if name.lower() in targets and _fits(type_, targets[name.lower()])
    }


def _fits(loaded: ColumnType, staged: ColumnType) -> bool:
    return staged.widen(loaded) == staged or (staged == DOUBLE and loaded.is_number)


def _merge(session: Session, job: Job, entity: Entity, loads: list[_Load], existing: Existing) -> None:
    # The kitchen's curated rows sum up their children. Other tables' depend only on their parents.
    relations = {"_parent_key": entity.parent, "_bump_key": entity.claims} if entity.is_fixed else {}
    sql.run(
        session,
        "layers/staging/merge",
        entity=entity,
        is_probe=not job.tenants,
        is_of_ticket=entity.name in TICKET,
        staging=entity.staging_table,
        loads=loads,
        values=lambda load, table: _values(session, load.columns, existing[table]),
        relations={column: related for column, related in relations.items() if related},
        tenants=session.literals(job.tenants),
        loaded_twice=len(job.inputs) > len(job.tenants),
        batch_id=session.literal(job.id),
    )


def _copy_truncations(session: Session, truncations: pl.DataFrame) -> None:
    """No sign falls from one TRUNCATE of a table to the next, so each version lies between just one pair of them."""
    signs = {
        "made_at": pl.from_epoch(order.made_ms(), "ms").cast(pl.Datetime("us")),
        "place": pl.col("place"),
        "sent_ns": pl.col("emitted_ns").fill_null(0),
    }
    marks = order.with_place(truncations).select(
        "table", **{name: sign.cum_max().over("table") for name, sign in signs.items()}
    )
    lowest = {"made_at": datetime(1, 1, 2), "place": -1, "sent_ns": -1}
    previous = {f"previous_{name}": pl.col(name).shift(fill_value=one).over("table") for name, one in lowest.items()}
    rows = marks.with_columns(**previous).rows()
    if set(rows) == set(session.rows(f"SELECT * FROM {TRUNCATIONS.name}")):
        return
    session.execute(f"DELETE FROM {TRUNCATIONS.name}")
    if values := ", ".join(f"({session.literals(map(str, row))})" for row in rows):
        session.execute(f"INSERT INTO {TRUNCATIONS.name} VALUES {values}")
