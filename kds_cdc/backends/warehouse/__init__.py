"""A warehouse: the few things that DuckDB, PostgreSQL and Redshift do differently. All other SQL is shared.

Outages raise `UnavailableError`, and a refused statement `StatementError`.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from threading import Event
from typing import Any

from kds_cdc.backends.objects import ObjectStore
from kds_cdc.catalog.column_types import (
    BIGINT,
    BOOLEAN,
    DATE,
    DOUBLE,
    INTEGER,
    TEXT,
    TIMESTAMP,
    Columns,
    ColumnType,
    Kind,
    decimal,
)
from kds_cdc.errors import StatementError

SCHEMAS = ("staging", "history", "curated", "kds_meta")
"""`kds_meta` holds the pipeline's own bookkeeping."""

_CATALOG_TYPES = {"boolean": BOOLEAN, "integer": INTEGER, "bigint": BIGINT, "double": DOUBLE, "date": DATE}


@dataclass(frozen=True)
class Table:
    name: str
    """With its schema, or bare for a temporary table."""
    columns: Columns
    sort_key: tuple[str, ...] = ()
    distribution_key: str | None = None
    indexes: tuple[str, ...] = ()
    """For PostgreSQL: what follows the table's name in each CREATE INDEX."""


@dataclass(frozen=True)
class Result:
    columns: list[str]
    rows: Iterator[Sequence[Any]]


def quote(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def no_tenant_column(table: str) -> StatementError:
    return StatementError(
        f"A query for one tenant cannot read {table}: it has no column tenant_id, so nothing tells whose its rows are."
    )


class Session(ABC):
    """One connection to one database. Statements commit at once, except inside `transaction`."""

    has_users = False
    has_barrier_views = False
    """Whether a view that `set_views` makes outside `SCHEMAS` shows no condition the rows that it leaves out."""
    locates_first = False
    """Whether it pays to find out where rows are stored before reading them. See `sql.locate`."""

    @abstractmethod
    def execute(self, sql: str) -> None:
        """Run one statement."""

    @abstractmethod
    def query(self, sql: str) -> Result:
        """Run one query. Read its rows before the next statement."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[None]:
        """Commit all or nothing, and never overlap with another writer's transaction on this database."""

    @abstractmethod
    def copy(self, table: Table, lake: ObjectStore, files: Mapping[str, int]) -> None:
        """Append Parquet files (size by key), whose columns are exactly the table's, in its order."""

    @abstractmethod
    def unload(self, select: str, lake: ObjectStore, prefix: str, partition_by: Sequence[str]) -> dict[str, int]:
        """Write a query's rows as `<prefix><column>=<value>/.../*.parquet`. The files keep those columns.

        Returns the size of each file that it wrote, by key.
        """

    @abstractmethod
    def change_type(self, table: str, column: str, new: ColumnType, value: str) -> None:
        """Give a column another type, with `value` as the SQL for each row's new value. Call in a transaction."""

    def add_column(self, table: str, column: str, type_: ColumnType) -> None:
        self.execute(f"ALTER TABLE {table} ADD COLUMN {quote(column)} {self.type_name(type_)}")

    def drop_column(self, table: str, column: str) -> None:
        self.execute(f"ALTER TABLE {table} DROP COLUMN {quote(column)}")

    def drop_table(self, table: str) -> None:
        self.execute(f"DROP TABLE {table}")

    def detach_views(self, table: str, views: Collection[str]) -> None:  # noqa: B027
        """Keep these views from blocking a change of the table. Call `set_views` later in the same transaction."""

    def set_views(self, selects: Mapping[str, str], obsolete: Collection[str]) -> None:
        """Create or replace views, in this order, and drop others. Grants and the users' own views on them survive."""
        for name, select in selects.items():
            self.execute(f"CREATE OR REPLACE VIEW {name} AS {select}")
        for name in obsolete:
            self.execute(f"DROP VIEW {name}")

    def type_name(self, type_: ColumnType) -> str:
        if type_.kind in (Kind.TEXT, Kind.UNKNOWN):
            return "VARCHAR"
        return "DOUBLE PRECISION" if type_.kind is Kind.DOUBLE else str(type_).upper()

    def table_options(self, table: Table) -> str:
        """What follows the column list in CREATE TABLE."""
        return ""

    def role(self, name: str) -> str:
        """A user, as GRANT names it."""
        return quote(name)

    def literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def literals(self, texts: Iterable[str]) -> str:
        """The inside of an IN list."""
        return ", ".join(map(self.literal, texts)) or "NULL"

    def rows(self, sql: str) -> list[Sequence[Any]]:
        return list(self.query(sql).rows)

    def columns(self, sql: str) -> Sequence[Any]:
        """The result by column, each as Polars takes it. Without rows there may be no columns either."""
        return list(zip(*self.query(sql).rows, strict=True))

    def create_table(self, table: Table) -> None:
        columns = ", ".join(f"{quote(name)} {self.type_name(type_)}" for name, type_ in table.columns.items())
        kind = "TABLE" if "." in table.name else "TEMP TABLE"
        self.execute(f"CREATE {kind} {table.name} ({columns}){self.table_options(table)}")

    def load(self, table: Table, lake: ObjectStore, files: Mapping[str, int]) -> None:
        """Make Parquet files readable as a temporary table, until the session ends."""
        self.create_table(table)
        self.copy(table, lake, files)

    def cast(self, value: str, old: ColumnType, new: ColumnType) -> str:
        """SQL that widens a value. Redshift casts a boolean to nothing but an integer."""
        if old.kind is Kind.UNKNOWN:
            value = "NULL"
        elif old == new:
            return value
        elif old.kind is Kind.BOOLEAN:
            value = f"CAST({value} AS INTEGER)"
        return f"CAST({value} AS {self.type_name(new)})"

    def tables(self) -> dict[str, Columns]:
        """The columns of each table and view in our schemas, by `schema.table`."""
        tables: dict[str, Columns] = {}
        for schema, table, column, data_type, precision, scale in self.rows(
            "SELECT table_schema, table_name, column_name, data_type, numeric_precision, numeric_scale"
            " FROM information_schema.columns"
            f" WHERE table_catalog = current_database() AND table_schema IN ({self.literals(SCHEMAS)})"
            " ORDER BY ordinal_position"
        ):
            tables.setdefault(f"{schema}.{table}", {})[column] = catalog_type(data_type.lower(), precision, scale)
        return tables


def catalog_type(data_type: str, precision: int, scale: int) -> ColumnType:
    if data_type.startswith(("decimal", "numeric")):
        return decimal(precision, scale)
    return TIMESTAMP if data_type.startswith("timestamp") else _CATALOG_TYPES.get(data_type.split()[0], TEXT)


class Warehouse(ABC):
    max_text_bytes: int | None
    """The longest text that a column holds. An engine with such a limit also holds no NUL character."""

    @abstractmethod
    def exists(self, database: str) -> bool:
        """Whether anything has created the database yet."""

    @abstractmethod
    def write(self, database: str) -> AbstractContextManager[Session]:
        """Connect, creating the database if need be. Keep it brief: on DuckDB, everyone else waits."""

    def wipe_deleted(self, database: str, tables: Collection[str]) -> None:  # noqa: B027
        """Give up the storage that still holds these tables' deleted rows and replaced values."""

    def compact(self, database: str) -> None:  # noqa: B027
        """Merge what many small writes have left, if the engine does not by itself."""

    def allow_more_memory(self) -> bool:
        """Raise the memory limit of later writing sessions. False if it is as high as it can be."""
        return False

    def kept_open(self, *, is_backlog: bool = False, stop: Event | None = None) -> AbstractContextManager[None]:
        """Meanwhile, let this thread's writing sessions share what is slow to open. It must not nest them.

        Once `stop` is set, a session that is waiting for another process raises `UnavailableError`.
        """
        return nullcontext()

    @abstractmethod
    def read(self, database: str, tenant_id: str | None = None) -> AbstractContextManager[Session]:
        """Connect for queries that a user may have typed: they can change nothing, and reach no files.

        With `tenant_id`, every table and view of any schema holds only that tenant's rows, and one without a column
        `tenant_id` is refused.
        """
