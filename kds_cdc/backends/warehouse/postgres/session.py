"""What PostgreSQL does its own way: locking, COPY, indexes, and changes of tables that someone is reading."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

from kds_cdc.backends.objects import ObjectStore
from kds_cdc.backends.warehouse import SCHEMAS, Result, Table, catalog_type, quote
from kds_cdc.backends.warehouse.bound_views import BoundViewsSession
from kds_cdc.backends.warehouse.postgres import names
from kds_cdc.backends.warehouse.postgres.blockers import Blockers
from kds_cdc.backends.warehouse.postgres.connection import Connection
from kds_cdc.backends.warehouse.postgres.names import LONG_NAMES
from kds_cdc.backends.warehouse.postgres.planning import Planner
from kds_cdc.backends.warehouse.postgres.views import Views
from kds_cdc.catalog.column_types import Columns, ColumnType
from kds_cdc.errors import InputError

_MUTEX = "kds_meta.writer_lock"
"""Writers lock this table. An advisory lock would not do, since any login can take one and block the pipeline."""
_OLDEST_VERSION = 14
_NAME = r'(?:\w+|"(?:[^"]|"")+")'
_NEEDS_EXCLUSIVE_LOCK = re.compile(rf"(?:(?:ALTER|DROP) (?:TABLE|VIEW)|CREATE OR REPLACE VIEW) ({_NAME}\.{_NAME})")


class Writer(BoundViewsSession):
    has_users = True
    has_barrier_views = True

    def __init__(self, connection: Connection, grace_seconds: float = 0) -> None:
        self._connection, self._planner = connection, Planner(connection)
        self._blockers, self._views = Blockers(connection, grace_seconds), Views(self)

    def prepare(self) -> None:
        """Create the schemas and the writers' lock, unless they are there."""
        [(is_prepared, version, encoding)] = self.rows(
            f"SELECT to_regclass('{_MUTEX}') IS NOT NULL, current_setting('server_version_num')::int / 10000,"
            " current_setting('server_encoding')"
        )
        if version < _OLDEST_VERSION or encoding != "UTF8":
            raise InputError(
                f"The warehouse needs PostgreSQL {_OLDEST_VERSION} or later and a database in UTF8."
                f" This is PostgreSQL {version}, in {encoding}."
            )
        if not is_prepared:
            with self._connection.transaction():
                self.execute(f"SELECT pg_advisory_xact_lock(hashtext('{_MUTEX}'))")
                for schema in SCHEMAS:
                    self.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
                self.execute(f"CREATE TABLE IF NOT EXISTS {_MUTEX} (unused INTEGER)")
                self.execute(f"CREATE TABLE IF NOT EXISTS {LONG_NAMES} (stored TEXT PRIMARY KEY, whole TEXT)")

    def execute(self, sql: str) -> None:
        sql = names.with_stored(sql)
        if changed := _NEEDS_EXCLUSIVE_LOCK.match(sql):
            self._blockers.run_exclusively(sql, self.literal(changed[1]))
        else:
            self._planner.run(sql)

    def query(self, sql: str) -> Result:
        cursor = self._connection.run(names.with_stored(sql))
        columns = [column.name for column in cursor.description or ()]
        return Result(self._whole_names(columns), iter(cursor.fetchall() if columns else ()))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._connection.transaction():
            self.execute(f"LOCK {_MUTEX} IN EXCLUSIVE MODE")
            yield

    def create_table(self, table: Table) -> None:
        super().create_table(table)
        self._note_long_names(table.columns)
        self._planner.add_indexes(table)

    def add_column(self, table: str, column: str, type_: ColumnType) -> None:
        super().add_column(table, column, type_)
        self._note_long_names([column])

    def copy(self, table: Table, lake: ObjectStore, files: Mapping[str, int]) -> None:
        from kds_cdc.backends.objects import parquet  # `query` starts faster without Polars
        from kds_cdc.backends.warehouse.postgres import transfers

        added = 0
        for rows in parquet.read_in_pieces(lake, files):
            transfers.copy_in(self._connection, table.name, rows)
            added += rows.height
        self._planner.note_added(table.name, added)

    def unload(self, select: str, lake: ObjectStore, prefix: str, partition_by: Sequence[str]) -> dict[str, int]:
        from kds_cdc.backends.warehouse import unloading
        from kds_cdc.backends.warehouse.postgres import transfers

        ordered = names.with_stored(f"SELECT * FROM ({select}) AS unloaded ORDER BY {', '.join(partition_by)}")
        batches = transfers.copy_out(self._connection, ordered, self._long_names())
        return unloading.write_files(batches, lake, prefix, partition_by, is_sorted=True)

    def change_type(self, table: str, column: str, new: ColumnType, value: str) -> None:
        self._views.require_unread(table, column)
        self.execute(f"ALTER TABLE {table} ALTER {quote(column)} TYPE {self.type_name(new)} USING {value}")

    def rewrite(self, tables: Collection[str]) -> None:
        """Write each table and its indexes to new files, without the old row versions that plain VACUUM leaves."""
        if present := sorted(self.tables().keys() & tables):
            self.execute(f"ANALYZE {', '.join(present)}")  # the statistics hold samples of the values
            self._blockers.outlast_snapshots()
            for table in (*present, "pg_catalog.pg_statistic"):
                self._blockers.run_exclusively(f"VACUUM (FULL) {table}", self.literal(table))

    def role(self, name: str) -> str:
        return names.exactly(name)

    def tables(self) -> dict[str, Columns]:
        """Read from `pg_catalog`, since the information schema takes ten times as long."""
        found = self._connection.run(
            "SELECT n.nspname || '.' || c.relname, a.attname, format_type(a.atttypid, a.atttypmod)"
            " FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace JOIN pg_attribute a ON a.attrelid = c.oid"
            f" WHERE n.nspname IN ({self.literals(SCHEMAS)}) AND c.relkind IN ('r', 'v')"
            " AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum"
        ).fetchall()
        tables: dict[str, Columns] = {}
        for (table, _, type_), column in zip(found, self._whole_names([row[1] for row in found]), strict=True):
            precision, scale, *_ = *map(int, re.findall(r"\d+", type_)), 38, 0
            tables.setdefault(table, {})[column] = catalog_type(type_, precision, scale)
        return tables

    def _note_long_names(self, columns: Iterable[str]) -> None:
        for name in (name for name in columns if names.stored(name) != name.lower()):
            values = self.literals([names.stored(name), name.lower()])
            self.execute(f"INSERT INTO {LONG_NAMES} VALUES ({values}) ON CONFLICT DO NOTHING")

    def _long_names(self) -> dict[str, str]:
        return dict(self._connection.run(f"SELECT stored, whole FROM {LONG_NAMES}").fetchall())

    def _whole_names(self, columns: list[str]) -> list[str]:
        long_names = self._long_names() if any("~" in name for name in columns) else {}
        return [long_names.get(name, name) for name in columns]
