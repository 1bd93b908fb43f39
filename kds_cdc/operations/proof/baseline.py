"""Loads extracts of the source as history, or repairs staging from them after a gap in the feed."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Failures, Observer, now
from kds_cdc.catalog.column_rules import ColumnRules
from kds_cdc.catalog.column_types import Kind
from kds_cdc.catalog.decisions import Decision
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.debezium import events
from kds_cdc.errors import InputError
from kds_cdc.kitchen.entities import BUMPS
from kds_cdc.layers.landing_raw import landing
from kds_cdc.layers.landing_raw.landing import MESSAGE
from kds_cdc.layers.normalized_load import load_values
from kds_cdc.operations.proof import drift, envelopes, extracts, repair
from kds_cdc.operations.proof.extracts import Extract
from kds_cdc.operations.proof.formats.form import CsvForm
from kds_cdc.operations.proof.spool import Spool, spool
from kds_cdc.scheduling.sweep import sweep
from kds_cdc.support.erased_rows import ErasedRows

MAX_DELETED_PERCENT = 10
_MESSAGES_PER_OBJECT = 10_000
_CLOCK_SKEW = timedelta(minutes=5)


@dataclass(frozen=True)
class TablePlan:
    file: str
    taken_at: datetime
    rows: int
    column_types: dict[str, str]
    rows_to_land: int


@dataclass(frozen=True)
class TableRepair(TablePlan):
    """The plan for one table of a repair. Unlike a plain baseline, a repair compares the extract with staging."""

    added: int
    corrected: int
    deleted: int
    changed_since: int
    tenants_not_in_extract: list[str]


@dataclass
class Plan:
    action: str
    tables: dict[str, TablePlan] = field(default_factory=dict)
    bodies: list[tuple[Path, Callable[[], Iterator[list[bytes]]]]] = field(default_factory=list)


@contextmanager
def plan(
    backends: Backends,
    folder: Path,
    form: CsvForm | None = None,
    *,
    taken_at: datetime | None = None,
    repairing: bool = False,
    max_deleted_percent: float = MAX_DELETED_PERCENT,
) -> Iterator[Plan]:
    """Read and check every file, and change nothing. Without `taken_at`, each file's own time is used."""
    if taken_at is None and (repairing or not backends.state.index.truncations().is_empty()):
        why = "A repair" if repairing else "After a TRUNCATE, a baseline"
        raise InputError(f"{why} must know when the extracts were begun. Give --taken-at.")
    if taken_at and taken_at > now() + _CLOCK_SKEW:
        raise InputError("--taken-at is in the future. It is in UTC, unless it has an offset like +02:00.")
    planned = Plan("baseline --repair" if repairing else "baseline")
    erased = ErasedRows(backends)  # shared by all tables, so that an erased parent's children are erased too
    with ExitStack() as stack:
        for entity, path in extracts.find(backends, folder).items():
            moment = taken_at or min(datetime.fromtimestamp(path.stat().st_mtime, UTC).replace(tzinfo=None), now())
            read = drift.read if repairing else extracts.read
            extract = stack.enter_context(read(backends, entity, path, form or CsvForm()))
            _require_route(extract)
            types = {name: str(type_) for name, type_ in extract.columns.items()}
            described = (path.name, moment, extract.rows, types)
            if not repairing:
                rows = sum(len(extract.typed(text, strict=True)[0][0]) for text in _buckets(extract))
                planned.tables[entity.name] = TablePlan(*described, rows)
                planned.bodies.append((path, partial(_history, erased, extract, moment)))
                continue
            writes, deletions = (stack.enter_context(spool(extract.spooled.buckets)) for _ in range(2))
            found = repair.plan(backends, extract, moment, writes, deletions)
            repair.refuse_partial(extract, found, max_deleted_percent)
            changes = (found.added, found.corrected, found.deleted)
            planned.tables[entity.name] = TableRepair(
                *described, sum(changes), *changes, found.changed_since, found.uncovered
            )
            planned.bodies.append((path, partial(_corrections, erased, extract, writes)))
            planned.bodies.append((path, partial(_deletions, backends, extract, deletions, found.uncovered)))
        yield planned


def apply(backends: Backends, planned: Plan, observer: Observer, reason: str | None = None) -> Failures:
    """Land the plan's messages, and take them through to the export. Repeating it is harmless."""
    if rows := sum(table.rows_to_land for table in planned.tables.values()):
        observer([landing.decide(backends, Decision(action=planned.action, subjects=rows, reason=reason))])
    for path, batches in planned.bodies:
        for bodies in batches():
            observer([landing.land(backends, Messages(bodies, Origin.BASELINE, str(path)))])
    return sweep(backends, observer)


def _require_route(extract: Extract) -> None:
    entity = extract.entity
    needed = entity.parent_key if entity.parent else (entity.store_column,)
    absent = [name for name in needed if name not in extract.columns]
    if extract.rows and absent and entity.name != BUMPS.name:  # items can name their bumps
        raise InputError(f"{extract.path} has no column {absent[0]}, so its rows would have no store.")


def _buckets(extract: Extract) -> Iterator[pl.DataFrame]:
    return (extract.text(bucket) for bucket in range(extract.spooled.buckets) if extract.rows)


def _history(erased: ErasedRows, extract: Extract, taken_at: datetime) -> Iterator[list[bytes]]:
    for text in _buckets(extract):
        for rows in text.iter_slices(_MESSAGES_PER_OBJECT):
            yield _bodies(erased, extract, rows, repair.as_history(rows.height, taken_at))


def _corrections(erased: ErasedRows, extract: Extract, writes: Spool) -> Iterator[list[bytes]]:
    for text in writes:
        for rows in text.iter_slices(_MESSAGES_PER_OBJECT):
            yield _bodies(erased, extract, rows, rows[" order"].struct.unnest())


def _bodies(erased: ErasedRows, extract: Extract, text: pl.DataFrame, order: pl.DataFrame) -> list[bytes]:
    """Messages for these rows, without erased values. A column of only NULLs is left out, for the feed to type."""
    columns = [one for one in extract.typed(text, strict=True)[0] if extract.columns[one.name].kind is not Kind.UNKNOWN]
    columns = load_values.protect(extract.entity, columns, ColumnRules(), erased)
    return envelopes.of_rows(extract.entity, columns, order)


def _deletions(backends: Backends, extract: Extract, deletions: Spool, uncovered: list[str]) -> Iterator[list[bytes]]:
    for latest in deletions:
        # A row that has moved is staged in both tenants until the old one catches up.
        covered = latest.filter(~pl.col("tenant_id").is_in(uncovered)).unique(MESSAGE)
        for rows in covered.sort(MESSAGE).iter_slices(_MESSAGES_PER_OBJECT):
            messages = landing.read_messages(backends, rows.select(MESSAGE).rows()).sort(MESSAGE)
            yield envelopes.of_deletions(extract.entity, events.bodies(messages), rows)
