"""Statements on DuckDB: the pipeline's own, and those that a user has typed."""

import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from itertools import chain
from pathlib import Path
from typing import Any

import duckdb
from tenacity import Retrying, retry_if_exception, stop_after_delay, stop_never, wait_fixed

from kds_cdc.backends.objects import ObjectStore
from kds_cdc.backends.warehouse import Result, Session, Table, no_tenant_column, quote
from kds_cdc.catalog.column_types import ColumnType
from kds_cdc.errors import KdsError, StatementError, UnavailableError, WarehouseMemoryError

_FOREIGN_LOCK_SECONDS = 60
"""How long a sweep waits for a program that has opened the file without our lock, such as DuckDB's own shell."""
LARGE_ROW_GROUP = 122_880
"""DuckDB's default."""
_FETCH_ROWS = 2_048
_ABOUT_THE_SQL = (duckdb.BinderException, duckdb.CatalogException, duckdb.ParserException, duckdb.IOException)
"""Errors whose text never quotes a row."""
_NO_MEMORY = re.compile(r"(TransactionContext|FATAL|IO) Error: .*(could not allocate|failed to (pin|allocate))")
"""DuckDB wraps the error when memory runs out in a commit, a checkpoint or the replay of its log."""


class Writer(Session):
    def __init__(
        self,
        connection: duckdb.DuckDBPyConnection,
        *,
        turn: AbstractContextManager[Any] | None = None,
        has_long_rows: bool = False,
    ) -> None:
        """Sessions that share an open database hold its `turn` during a transaction."""
        self._connection, self._turn, self._has_long_rows = connection, turn or nullcontext(), has_long_rows

    def attach(self, file: Path, name: str, *, read_only: bool = False, row_group: int = LARGE_ROW_GROUP) -> None:
        options = "TYPE duckdb, READ_ONLY" if read_only else f"TYPE duckdb, ROW_GROUP_SIZE {row_group}"
        patiently = Retrying(
            retry=retry_if_exception(lambda error: "Could not set lock" in str(error)),
            wait=wait_fixed(0.1),
            stop=stop_never if read_only else stop_after_delay(_FOREIGN_LOCK_SECONDS),
            reraise=True,
        )
        with self._translated():
            patiently(self._connection.execute, f"ATTACH {self.literal(str(file))} AS {name} ({options})")

    def execute(self, sql: str) -> None:
        with self._translated():
            self._connection.execute(self._checked(sql))

    def query(self, sql: str) -> Result:
        self.execute(sql)
        columns = [column[0] for column in self._connection.description or ()]
        return Result(columns, chain.from_iterable(iter(self._fetch, [])))

    def columns(self, sql: str) -> Sequence[Any]:
        with self._translated():
            table: Any = self._connection.sql(self._checked(sql)).to_arrow_table()
        return list(table.columns)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._turn:
            self.execute("BEGIN")
            try:
                yield
            except BaseException:
                with suppress(duckdb.Error):
                    self._connection.rollback()
                raise
            self.execute("COMMIT")

    def copy(self, table: Table, lake: ObjectStore, files: Mapping[str, int]) -> None:
        from kds_cdc.backends.objects import parquet  # `query` starts faster without Polars

        for rows in parquet.read_in_pieces(lake, files):
            with self._translated():
                # As a bare Arrow stream, the frame's text is read where it is.
                self._connection.from_arrow(rows.__arrow_c_stream__()).insert_into(table.name)

    def unload(self, select: str, lake: ObjectStore, prefix: str, partition_by: Sequence[str]) -> dict[str, int]:
        """DuckDB's own COPY would reach S3 only through an extension, and publishes files before they are whole."""
        from kds_cdc.backends.warehouse import unloading

        with self._translated():
            # Sorting all rows gives the fewest files, but DuckDB sorts long text only if most of it fits in memory.
            order = "" if self._has_long_rows else f" ORDER BY {', '.join(partition_by)}"
            found = self._connection.sql(f"SELECT * FROM ({select}){order}").to_arrow_reader(_FETCH_ROWS)
            return unloading.write_files(found, lake, prefix, partition_by, is_sorted=bool(order))

    def change_type(self, table: str, column: str, new: ColumnType, value: str) -> None:
        self.execute(f"ALTER TABLE {table} ALTER {quote(column)} TYPE {self.type_name(new)} USING {value}")

    def _checked(self, sql: str) -> str:
        return sql

    def _fetch(self) -> list[tuple[object, ...]]:
        with self._translated():
            return self._connection.fetchmany(_FETCH_ROWS)

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except duckdb.Error as error:
            raise self._ours(error) from None
        except RuntimeError as error:
            # DuckDB drops what a signal handler raises during a statement, such as Ctrl-C's, and raises this instead.
            if str(error) == "Query interrupted":
                self._connection.interrupt()  # its other threads would finish the statement first
                raise KeyboardInterrupt from None
            raise
        except OSError as error:
            # What fails in the middle of an Arrow stream reaches us through Arrow, as text.
            if "Out of Memory" in str(error).partition("\n")[0]:
                raise self._ours(duckdb.OutOfMemoryException()) from None
            raise

    def _ours(self, error: duckdb.Error) -> KdsError:
        text = str(error).partition("\n")[0]
        if any(sign in text for sign in ("No space left", "Could not write", "Could not set lock", "quota exceeded")):
            return UnavailableError(f"DuckDB cannot write: {text}")
        # A fatal error in one session invalidates the database for all that share it. Its text then comes later.
        is_invalidated = isinstance(error, duckdb.FatalException) and "has been invalidated" in text
        if is_invalidated and not _NO_MEMORY.match(text := str(error).replace("\n", " ")):
            return UnavailableError("DuckDB has failed in another thread. Repeat the command.")
        if isinstance(error, duckdb.OutOfMemoryException) or _NO_MEMORY.match(text):
            return WarehouseMemoryError("DuckDB is out of memory. Give this machine or container more.")
        return StatementError(text if isinstance(error, _ABOUT_THE_SQL) else f"DuckDB raised {type(error).__name__}.")


class Reader(Writer):
    def open(self, file: Path, tenant_id: str | None) -> None:
        # A tenant's queries see filtered views, and cannot name the database behind them.
        name = "warehouse" if tenant_id is None else f"hidden_{secrets.token_hex(8)}"
        self._refused: dict[str, str] = {}
        self.attach(file, name, read_only=True)
        with self._translated():
            self._connection.execute("SET enable_external_access = false")
            if tenant_id is None:
                self._connection.execute(f"USE {name}")
            else:
                self._confine(name, tenant_id)
            self._connection.execute("SET lock_configuration = true")

    def _confine(self, database: str, tenant_id: str) -> None:
        execute = self._connection.execute
        for schema, name, has_tenant in execute(
            "SELECT schema_name, table_name, BOOL_OR(LOWER(column_name) = 'tenant_id') FROM duckdb_columns()"
            f" WHERE database_name = '{database}' GROUP BY 1, 2"
        ).fetchall():
            execute(f"CREATE SCHEMA IF NOT EXISTS memory.{quote(schema)}")
            if not has_tenant:
                self._refused[name.lower()] = f"{schema}.{name}"
                continue
            table, own = f"{quote(schema)}.{quote(name)}", f"tenant_id = {self.literal(tenant_id)}"
            with suppress(*_ABOUT_THE_SQL, duckdb.PermissionException):  # a user's view may be broken, or read a file
                execute(f"CREATE VIEW memory.{table} AS SELECT * FROM {database}.{table} WHERE {own}")

    def _checked(self, sql: str) -> str:
        if [statement.type for statement in self._connection.extract_statements(sql)] != [duckdb.StatementType.SELECT]:
            raise StatementError("Give one read-only query, such as a SELECT.")
        return sql

    def _ours(self, error: duckdb.Error) -> KdsError:
        missing = re.match(r'Catalog Error: Table with name "?(.+?)"? does not exist', str(error))
        if missing and (table := self._refused.get(missing[1].lower())):
            return no_tenant_column(table)
        return StatementError(str(error))  # it goes to the person who asked for these rows
