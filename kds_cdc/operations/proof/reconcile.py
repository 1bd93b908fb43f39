"""Compares staging with extracts of the source. It changes nothing."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.operations.proof import drift, extracts
from kds_cdc.operations.proof.formats.form import CsvForm

DEFAULT_LIMIT = 20


@dataclass
class Rows:
    count: int = 0
    named: list[dict[str, Any]] = field(default_factory=list)
    """The first few. `guid` has the row's key, of whatever kind."""

    def add(self, count: int, named: Iterable[dict[str, Any]], limit: int) -> None:
        self.count += count
        self.named = sorted([*self.named, *named], key=lambda row: row["guid"])[:limit]


@dataclass
class TableResult:
    file: str
    rows: int
    columns_not_in_extract: list[str]
    equal: int = 0
    changed_since: int = 0
    missing: Rows = field(default_factory=Rows)
    """In the extract, and not in staging."""
    extra: Rows = field(default_factory=Rows)
    differing: Rows = field(default_factory=Rows)
    differing_columns: dict[str, int] = field(default_factory=dict)
    tenants_not_in_extract: int = 0
    """Tenants of which every staged row is extra."""

    @property
    def has_drift(self) -> bool:
        return bool(self.missing.count or self.extra.count or self.differing.count)


@dataclass(frozen=True)
class Reconciliation:
    drift: bool
    tables: dict[str, TableResult]
    not_compared: list[str]


def reconcile(
    backends: Backends,
    folder: Path,
    form: CsvForm | None = None,
    *,
    taken_at: datetime | None = None,
    tenants: Collection[str] | None = None,
    limit: int = DEFAULT_LIMIT,
    with_values: bool = False,
    on_rows: Callable[[int], None] = lambda rows: None,
) -> Reconciliation:
    """With `tenants`, the extracts hold only those stores, so no other store's row counts as extra."""
    tables = {}
    for entity, path in extracts.find(backends, folder).items():
        with drift.read(backends, entity, path, form or CsvForm()) as extract:
            absent = extracts.source_columns(backends, entity).keys() - extract.columns.keys()
            table = tables[entity.name] = TableResult(path.name, extract.rows, sorted(absent) if extract.rows else [])
            columns: Counter[str] = Counter()
            covered, with_extra = set[str](), set[str]()
            for found in drift.compare(backends, extract, taken_at):
                extra = found.extra if tenants is None else found.extra.filter(pl.col("tenant_id").is_in(list(tenants)))
                differing = found.cells["guid"].n_unique()
                table.missing.add(found.missing.height, found.missing.head(limit).select("guid").to_dicts(), limit)
                table.extra.add(extra.height, extra.head(limit).to_dicts(), limit)
                table.differing.add(differing, _differing(found.cells, limit, with_values), limit)
                table.equal += found.matched.height - differing
                table.changed_since += found.changed_since
                columns.update(dict(found.cells["column"].value_counts().rows()))
                covered.update(found.matched["tenant_id"].unique())
                with_extra.update(extra["tenant_id"].unique())
                on_rows(found.text.height)
            table.differing_columns = dict(columns.most_common())
            table.tenants_not_in_extract = len(with_extra - covered)
    has_drift = any(table.has_drift for table in tables.values())
    return Reconciliation(has_drift, tables, [name for name in backends.catalog.entities if name not in tables])


def _differing(cells: pl.DataFrame, limit: int, with_values: bool) -> list[dict[str, Any]]:
    shown = {"columns": pl.col("column")} | (
        {"values": pl.struct("column", "source", "staging")} if with_values else {}
    )
    return cells.group_by("guid", "tenant_id").agg(**shown).sort("guid").head(limit).to_dicts()
