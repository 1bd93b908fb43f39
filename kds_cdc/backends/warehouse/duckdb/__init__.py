"""DuckDB, with a file for each database."""

import shutil
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import duckdb
from duckdb import DuckDBPyConnection as Connection
from tenacity import Retrying, retry_if_exception

from kds_cdc.backends import machine
from kds_cdc.backends.warehouse import SCHEMAS, Session, Warehouse
from kds_cdc.backends.warehouse.duckdb.sessions import LARGE_ROW_GROUP, Reader, Writer
from kds_cdc.backends.warehouse.duckdb.sharing import SharedDatabase, locked
from kds_cdc.errors import WarehouseMemoryError

_CONFIG: dict[str, Any] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
_WRITER_CONFIG: dict[str, Any] = _CONFIG | {
    "arrow_large_buffer_size": True,  # or the text of one fetch could not pass 2 GB
}
_LEAST_MEMORY_BYTES, _MEMORY_BYTES_PER_CORE = 256_000_000, 80_000_000
"""Past its limit DuckDB spills to disk, but each operator must hold 2,048 rows at once, however long they are."""


class _Use(NamedTuple):
    """At a checkpoint, DuckDB rewrites neighbouring row groups whose rows fit in fewer of `row_group` rows each."""

    row_group: int
    merges: int
    """The most for each table and checkpoint."""
    locates_first: bool = False
    spare_cores: int = 0
    log_bytes: int = 16 << 20
    """A larger commit goes straight to a checkpoint, and is not also written to the log."""
    stop: threading.Event | None = None


_SWEEP = _Use(8_192, merges=4, locates_first=True)
"""Each sweep adds a tiny row group to each table. With a larger size, one would rewrite all that a backlog has left."""
_BACKLOG = _Use(LARGE_ROW_GROUP, merges=0, spare_cores=1, log_bytes=1_000)
_HOUSEKEEPING = _Use(LARGE_ROW_GROUP, merges=100)


class DuckDB(Warehouse):
    max_text_bytes = None

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._thread, self._shared = threading.local(), SharedDatabase()
        self._doublings = 0

    @property
    def _memory_bytes(self) -> int:
        first = max(_LEAST_MEMORY_BYTES, _MEMORY_BYTES_PER_CORE * machine.cores())
        return min(first << self._doublings, machine.memory_bytes())

    def exists(self, database: str) -> bool:
        return self._file(database).exists()

    def allow_more_memory(self) -> bool:
        if getattr(self._thread, "doublings", self._doublings) < self._doublings:
            self._thread.doublings = self._doublings
            return True  # another thread has raised the limit since this one's session began
        if self._memory_bytes >= machine.memory_bytes():
            return False
        self._thread.doublings = self._doublings = self._doublings + 1
        self._shared.close_soon()
        return True

    def wipe_deleted(self, database: str, tables: Collection[str]) -> None:
        """DuckDB leaves freed blocks as they are, so the whole database is copied to a new file."""
        self._with_enough_memory(partial(self._copy, database))

    def compact(self, database: str) -> None:
        """Every statement pays a little for each row group, so the sweeps' small ones are merged into large ones."""
        if self.exists(database):
            self._with_enough_memory(partial(self._merge_row_groups, database))

    def _with_enough_memory(self, work: Callable[[], None]) -> None:
        def has_got_more(error: BaseException) -> bool:
            return isinstance(error, WarehouseMemoryError) and self.allow_more_memory()

        Retrying(retry=retry_if_exception(has_got_more), reraise=True)(work)

    def _copy(self, database: str) -> None:
        file = self._file(database)
        draft = file.with_suffix(".draft")
        with self._open(database, _HOUSEKEEPING._replace(merges=0)) as connection:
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
        with self._open(database, _HOUSEKEEPING) as connection:
            session = Writer(connection)
            # DuckDB skips a checkpoint unless something has changed.
            session.execute("CREATE OR REPLACE TABLE warehouse.kds_meta.compacting (unused INTEGER)")
            session.execute("DROP TABLE warehouse.kds_meta.compacting")
            session.execute("CHECKPOINT warehouse")

    @contextmanager
    def kept_open(self, *, is_backlog: bool = False, stop: threading.Event | None = None) -> Iterator[None]:
        self._thread.kept = (_BACKLOG if is_backlog else _SWEEP)._replace(stop=stop)
        try:
            with self._shared.kept():
                yield
        finally:
            self._thread.kept = None

    @contextmanager
    def write(self, database: str) -> Iterator[Session]:
        kept: _Use | None = getattr(self._thread, "kept", None)
        use, self._thread.doublings = kept or _SWEEP, self._doublings
        open_ = partial(self._open, database, use)
        with self._shared.session(self._file(database), open_) if kept else open_() as connection:
            turn = self._shared.transactions if kept else None
            session = Writer(connection, turn=turn, has_long_rows=self._doublings > 0)
            session.locates_first = use.locates_first
            session.execute("USE warehouse")
            yield session

    @contextmanager
    def read(self, database: str, tenant_id: str | None = None) -> Iterator[Session]:
        with locked(self._file(database)), closing(duckdb.connect(config=_CONFIG)) as connection:
            session = Reader(connection)
            session.open(self._file(database), tenant_id)
            yield session

    @contextmanager
    def _open(self, database: str, use: _Use) -> Iterator[Connection]:
        threads = max(machine.cores() - use.spare_cores, 1)
        config: dict[str, Any] = _WRITER_CONFIG | {"memory_limit": f"{self._memory_bytes}B", "threads": threads}
        config |= {"max_vacuum_tasks": use.merges, "checkpoint_threshold": f"{use.log_bytes}B"}
        with locked(self._file(database), use.stop), closing(duckdb.connect(config=config)) as connection:
            session, file = Writer(connection), self._file(database)
            if not file.exists():  # a file whose creation was cut short could never be opened
                draft = file.with_suffix(".draft")
                draft.unlink(missing_ok=True)
                session.execute(f"ATTACH {session.literal(str(draft))} AS draft (TYPE duckdb)")
                session.execute("DETACH draft")
                draft.rename(file)
            # First, because attaching replays the write-ahead log, which can spill.
            session.execute(f"SET temp_directory = {session.literal(f'{file}.tmp')}")
            session.attach(file, "warehouse", row_group=use.row_group)
            for schema in SCHEMAS:
                session.execute(f"CREATE SCHEMA IF NOT EXISTS warehouse.{schema}")
            yield connection

    def _file(self, database: str) -> Path:
        return self.folder / f"{database}.duckdb"
