"""Statements on DuckDB: the pipeline's own, and those that a user has typed."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
from tenacity import Retrying, retry_if_exception, stop_after_delay, stop_never, wait_fixed

from kds_cdc.backends.objects import ObjectStore
from kds_cdc.backends.warehouse import SCHEMAS, Result, Session, Table, quote
from kds_cdc.errors import KdsError, StatementError, UnavailableError
from kds_cdc.model.column_types import ColumnType

_FOREIGN_LOCK_SECONDS = 60
"""How long a sweep waits for a program that has opened the file without our lock, such as DuckDB's own shell."""
ROW_GROUP_ROWS = 16_384
"""Each session ends by rewriting the row groups that it changed. At 122,880 rows that was half of staging's time."""
_FETCH_ROWS = 2_048
_UNLOAD_ROWS = 50_000
_ABOUT_THE_SQL = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException, duckdb.IOException)
"""Errors whose text never quotes a row."""


class Writer(Session):
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection

    def attach(self, file: Path, name: str, *, read_only: bool = False) -> None:
        options = "TYPE duckdb, READ_ONLY" if read_only else f"TYPE duckdb, ROW_GROUP_SIZE {ROW_GROUP_ROWS}"
        patiently = Retrying(
            retry=retry_if_exception(lambda error: "Could not set lock" in str(error)),
            wait=wait_fixed(0.1),
            stop=stop_never if read_only else stop_after_delay(_FOREIGN_LOCK_SECONDS),
            reraise=True,
        )
        with self._translated():
            patiently(self._connection.execute, f"ATTACH {self.literal(str(file))} AS {name} ({options})")

    def size(self) -> int:
        """The rows of all tables, with the deleted ones that still take space."""
        return int(self.rows("SELECT SUM(estimated_size) FROM duckdb_tables() WHERE NOT temporary")[0][0] or 0)

    def execute(self, sql: str) -> None:
        with self._translated():
            self._connection.execute(sql)

    def query(self, sql: str) -> Result:
        self.execute(sql)
        columns = [column[0] for column in self._connection.description or ()]
        return Result(columns, chain.from_iterable(iter(self._fetch, [])))

    def columns(self, sql: str) -> Sequence[Any]:
        self.execute(sql)
        with self._translated():
            table: Any = self._connection.to_arrow_table()
        return list(table.columns)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("BEGIN")
        try:
            yield
        except BaseException:
            with suppress(duckdb.Error):
                self._connection.rollback()
            raise
        self.execute("COMMIT")

    def load(self, table: Table, lake: ObjectStore, files: Mapping[str, int]) -> None:
        from kds_cdc.backends.objects import parquet  # `query` starts faster without Polars

        self._connection.register(table.name, parquet.scan(lake.get(list(files))).collect().rechunk().to_arrow())

    def copy(self, table: Table, lake: ObjectStore, files: Mapping[str, int]) -> None:
        self.load(Table("copied_files", table.columns), lake, files)
        self.execute(f"INSERT INTO {table.name} SELECT * FROM copied_files")

    def unload(self, select: str, lake: ObjectStore, prefix: str, partition_by: Sequence[str]) -> None:
        """DuckDB's own COPY would reach S3 only through an extension, and publishes files before they are whole."""
        import pyarrow as pa

        from kds_cdc.backends.objects import parquet

        with self._translated():
            ordered = self._connection.sql(f"SELECT * FROM ({select}) ORDER BY {', '.join(partition_by)}")
            for part, rows in enumerate(ordered.to_arrow_reader(_UNLOAD_ROWS)):
                files = {}
                for values, _, data in parquet.encode_groups(pa.table(rows), partition_by):
                    folder = "/".join(f"{name}={value}" for name, value in zip(partition_by, values, strict=True))
                    files[f"{prefix}{folder}/part_{part:04d}.parquet"] = data
                lake.put(files)

    def change_type(self, table: str, column: str, new: ColumnType, value: str) -> None:
        self.execute(f"ALTER TABLE {table} ALTER {quote(column)} TYPE {self.type_name(new)} USING {value}")

    def _fetch(self) -> list[tuple[object, ...]]:
        with self._translated():
            return self._connection.fetchmany(_FETCH_ROWS)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            raise self._ours(error) from None

    def _ours(self, error: duckdb.Error) -> KdsError:
        text = str(error).partition("\n")[0]
        if any(sign in text for sign in ("No space left", "Could not write", "Could not set lock", "quota exceeded")):
            return UnavailableError(f"DuckDB cannot write: {text}")
        return StatementError(text if isinstance(error, _ABOUT_THE_SQL) else f"DuckDB raised {type(error).__name__}.")


class Reader(Writer):
    def open(self, file: Path, tenant_id: str | None) -> None:
        # A tenant's queries see filtered views, and cannot name the database behind them.
        name = "warehouse" if tenant_id is None else f"hidden_{secrets.token_hex(8)}"
        self.attach(file, name, read_only=True)
        statements = [f"USE {name}"]
        if tenant_id is not None:
            tables = self._connection.execute(
                "SELECT schema_name || '.' || table_name FROM duckdb_columns() WHERE column_name = 'tenant_id'"
                f" AND schema_name IN ({self.literals(SCHEMAS)}) AND regexp_full_match(table_name, '\\w+')"
            ).fetchall()
            own = f"WHERE tenant_id = {self.literal(tenant_id)}"
            statements = [f"CREATE SCHEMA memory.{schema}" for schema in SCHEMAS]
            statements += [f"CREATE VIEW memory.{table} AS SELECT * FROM {name}.{table} {own}" for (table,) in tables]
        for statement in (*statements, "SET enable_external_access = false", "SET lock_configuration = true"):
            super().execute(statement)

    def execute(self, sql: str) -> None:
        with self._translated():
            kinds = [statement.type for statement in self._connection.extract_statements(sql)]
        if kinds != [duckdb.StatementType.SELECT]:
            raise StatementError("Give one read-only query, such as a SELECT.")
        super().execute(sql)

    def _ours(self, error: duckdb.Error) -> KdsError:
        return StatementError(str(error))  # it goes to the person who asked for these rows
