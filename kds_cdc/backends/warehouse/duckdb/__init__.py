"""DuckDB, with a file for each database. It admits one process at a time, so sessions take turns under a lock."""

import os
import shutil
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
from duckdb import DuckDBPyConnection as Connection
from filelock import FileLock
from tenacity import Retrying, retry_if_exception

from kds_cdc.backends.warehouse import SCHEMAS, Session, Warehouse
from kds_cdc.backends.warehouse.duckdb.sessions import LARGE_ROW_GROUP, SMALL_ROW_GROUP, Reader, Writer
from kds_cdc.errors import UnavailableError, WarehouseMemoryError

_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_WRITER_CONFIG: dict[str, Any] = _CONFIG | {
    "threads": min(os.cpu_count() or 1, 4),  # each needs its own share of the memory
    "arrow_large_buffer_size": True,  # or the text of one fetch could not pass 2 GB
}
_FIRST_MEMORY_BYTES = 320_000_000
"""Past its limit DuckDB spills to disk, but each operator must hold 2,048 rows at once, however long they are."""
_KEPT_SECONDS = 3
_MERGES_IN_SWEEP, _MERGES_IN_HOUSEKEEPING = 4, 100
"""The most for each table and checkpoint. A tenant's removal can leave many row groups to merge."""


class _Kept:
    """An open database, which is closed when a session fails, or ends after `seconds`."""

    def __init__(self, seconds: float, *, is_backlog: bool = False) -> None:
        self._seconds, self._stack, self.is_backlog = seconds, ExitStack(), is_backlog
        self._database: str | None = None

    @contextmanager
    def connection(
        self, database: str, open_: Callable[[str], AbstractContextManager[Connection]]
    ) -> Iterator[Connection]:
        if database != self._database:
            self.close()
            self._shared = self._stack.enter_context(open_(database))
            self._database, self._deadline = database, time.monotonic() + self._seconds
        try:
            with closing(self._shared.cursor()) as own:  # its temporary tables end with it
                yield own
        except BaseException:
            self._database = None
            with self._stack:  # closes it, knowing of the error
                raise
        if time.monotonic() >= self._deadline:
            self.close()

    def close(self) -> None:
        self._database = None
        self._stack.close()


class DuckDB(Warehouse):
    max_text_bytes = None

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._thread = threading.local()
        self._memory_bytes = _FIRST_MEMORY_BYTES

    def exists(self, database: str) -> bool:
        return self._file(database).exists()

    def allow_more_memory(self) -> bool:
        """The ceiling is DuckDB's own default, 80% of the machine's or container's memory."""
        with closing(duckdb.connect(config=_CONFIG)) as connection:
            [(ceiling,)] = Writer(connection).rows("SELECT parse_formatted_bytes(current_setting('memory_limit'))")
        if self._memory_bytes >= ceiling:
            return False
        self._memory_bytes = min(2 * self._memory_bytes, ceiling)
        return True

    def wipe_deleted(self, database: str, tables: Collection[str]) -> None:
        """DuckDB leaves freed blocks as they are, so the whole database is copied to a new file."""
        self._with_enough_memory(partial(self._copy, database))

    def compact(self, database: str) -> None:
        """Every statement pays a little for each row group, so the sweeps' small ones are merged into large ones."""
        self._with_enough_memory(partial(self._merge_row_groups, database))

    def _with_enough_memory(self, work: Callable[[], None]) -> None:
        def has_got_more(error: BaseException) -> bool:
            return isinstance(error, WarehouseMemoryError) and self.allow_more_memory()

        Retrying(retry=retry_if_exception(has_got_more), reraise=True)(work)

    def _copy(self, database: str) -> None:
        file = self._file(database)
        draft = file.with_suffix(".draft")
        with self._open(database) as connection:
            session = Writer(connection)
            for leftover in (draft, Path(f"{draft}.wal")):
                leftover.unlink(missing_ok=True)
            shutil.rmtree(f"{file}.tmp", ignore_errors=True)  # what a killed worker had spilled
            session.execute("CHECKPOINT warehouse")  # its log must not be replayed on the new file
            session.attach(draft, "draft")
            session.execute("COPY FROM DATABASE warehouse TO draft")
            session.execute("DETACH draft")
            shutil.copymode(file, draft)
            draft.replace(file)

    def _merge_row_groups(self, database: str) -> None:
        with self._open(database, merges=_MERGES_IN_HOUSEKEEPING) as connection:
            session = Writer(connection)
            # DuckDB skips a checkpoint unless something has changed.
            session.execute("CREATE OR REPLACE TABLE warehouse.kds_meta.compacting (unused INTEGER)")
            session.execute("DROP TABLE warehouse.kds_meta.compacting")
            session.execute("CHECKPOINT warehouse")

    @contextmanager
    def kept_open(self, *, is_backlog: bool = False) -> Iterator[None]:
        with closing(_Kept(_KEPT_SECONDS, is_backlog=is_backlog)) as self._thread.kept:
            try:
                yield
            finally:
                del self._thread.kept

    @contextmanager
    def write(self, database: str) -> Iterator[Session]:
        kept = getattr(self._thread, "kept", None) or _Kept(0)
        rows, merges = (LARGE_ROW_GROUP, 0) if kept.is_backlog else (SMALL_ROW_GROUP, _MERGES_IN_SWEEP)
        with kept.connection(database, partial(self._open, row_group=rows, merges=merges)) as connection:
            session = Writer(connection, has_long_rows=self._memory_bytes > _FIRST_MEMORY_BYTES)
            session.locates_first = not kept.is_backlog
            session.execute("USE warehouse")
            yield session

    @contextmanager
    def read(self, database: str, tenant_id: str | None = None) -> Iterator[Session]:
        with self._turn(database), closing(duckdb.connect(config=_CONFIG)) as connection:
            session = Reader(connection)
            session.open(self._file(database), tenant_id)
            yield session

    @contextmanager
    def _open(self, database: str, row_group: int = LARGE_ROW_GROUP, merges: int = 0) -> Iterator[Connection]:
        """At each checkpoint, DuckDB merges neighbouring row groups whose rows fit in fewer of the given size."""
        config: dict[str, Any] = _WRITER_CONFIG | {"memory_limit": f"{self._memory_bytes}B", "max_vacuum_tasks": merges}
        with self._turn(database), closing(duckdb.connect(config=config)) as connection:
            session, file = Writer(connection), self._file(database)
            if not file.exists():  # a file whose creation was cut short could never be opened
                draft = file.with_suffix(".draft")
                draft.unlink(missing_ok=True)
                session.execute(f"ATTACH {session.literal(str(draft))} AS draft (TYPE duckdb)")
                session.execute("DETACH draft")
                draft.rename(file)
            # First, because attaching replays the write-ahead log, which can spill.
            session.execute(f"SET temp_directory = {session.literal(f'{file}.tmp')}")
            session.attach(file, "warehouse", row_group=row_group)
            for schema in SCHEMAS:
                session.execute(f"CREATE SCHEMA IF NOT EXISTS warehouse.{schema}")
            yield connection

    def _file(self, database: str) -> Path:
        return self.folder / f"{database}.duckdb"

    @contextmanager
    def _turn(self, database: str) -> Iterator[None]:
        lock = FileLock(self.folder / f".{database}.lock")
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            lock.acquire(poll_interval=0.02)
        except OSError as error:
            raise UnavailableError(f"Cannot use {self.folder}: {error.strerror}") from error
        try:
            yield
        finally:
            lock.release()
