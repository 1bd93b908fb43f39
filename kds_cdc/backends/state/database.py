"""Connections, transactions and migrations, and the few statements that differ between the two engines."""

import io
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from sqlalchemy import (
    ARRAY,
    ColumnElement,
    Connection,
    Executable,
    Row,
    Select,
    Table,
    any_,
    create_engine,
    event,
    exc,
    func,
    inspect,
    literal,
    make_url,
    select,
    text,
)

from kds_cdc.errors import InputError, UnavailableError

if TYPE_CHECKING:
    import polars as pl

REVISION = "0002"
"""The newest migration. Knowing it here spares every command the import of Alembic."""
MIGRATIONS = Path(__file__).with_name("migrations")

_SQLITE_PRAGMAS = (
    "synchronous = FULL",
    "busy_timeout = 120000",
    "cache_size = -24576",
    "journal_size_limit = 33554432",
)
_POSTGRESQL_ARGUMENTS = {
    "connect_timeout": 10,
    # An RDS failover drops packets without closing the connection. These give it up after a minute, and not hours.
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
    "tcp_user_timeout": 60_000,
    # A worker that stalls inside a transaction must not keep its row locks, and so its leases, for ever.
    "options": "-c idle_in_transaction_session_timeout=60s",
}
_VALUES_AT_ONCE = 2_000
_MIGRATION_LOCK = 0x6B6473
"""The key of a PostgreSQL advisory lock: "kds" in ASCII."""
_ALEMBIC = threading.Lock()


class Database:
    def __init__(self, url: str) -> None:
        try:
            address = make_url(url)
        except exc.ArgumentError, ValueError:
            raise InputError("KDS_CDC_STATE_URL is not a URL.") from None
        self.is_sqlite = address.get_backend_name() == "sqlite"
        json: dict[str, Any] = {
            "json_serializer": lambda value: msgspec.json.encode(value).decode(),
            "json_deserializer": msgspec.json.decode,
        }
        if self.is_sqlite and address.database:
            self._file = Path(address.database)
            self.engine = create_engine(address, hide_parameters=True, max_overflow=-1, **json)
            event.listen(self.engine, "connect", _configure_sqlite)
        elif address.get_backend_name() in ("postgresql", "postgres"):
            self.engine = create_engine(
                address.set(drivername="postgresql+psycopg2"),
                hide_parameters=True,
                pool_pre_ping=True,
                connect_args={
                    name: value for name, value in _POSTGRESQL_ARGUMENTS.items() if name not in address.query
                },
                **json,
            )
        else:
            raise InputError("KDS_CDC_STATE_URL must be postgresql://user:password@host/database or sqlite:///file.")
        weakref.finalize(self, self.engine.dispose)
        self._open = threading.local()
        self._is_migrated = False

    @contextmanager
    def transaction(self) -> Iterator[Connection]:
        """Begin a write transaction, or join the one that this thread has open."""
        if (connection := getattr(self._open, "connection", None)) is not None:
            yield connection
            return
        with self.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:  # SQLAlchemy would commit nothing that only the driver's own cursor has written
                connection.begin()
            self._open.connection = connection
            try:
                yield connection
                connection.commit()
            finally:
                self._open.connection = None

    @contextmanager
    def connect(self) -> Iterator[Connection]:
        """A connection for reading: this thread's open transaction, if it has one."""
        driver = self.engine.dialect.loaded_dbapi
        try:
            if not self._is_migrated:
                self._migrate()
            connection = getattr(self._open, "connection", None)
            with nullcontext(connection) if connection else self.engine.connect() as connection:
                yield connection
        except (exc.OperationalError, exc.InterfaceError, exc.InternalError, driver.OperationalError) as error:
            reason = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise UnavailableError(f"The state store is unavailable: {reason}") from error

    def rows(self, query: Executable) -> Sequence[Row[*tuple[Any, ...]]]:
        with self.connect() as connection:
            return connection.execute(query).all()

    def scalars(self, query: Executable) -> list[Any]:
        return [row[0] for row in self.rows(query)]

    def has_rows(self, query: Select[*tuple[Any, ...]]) -> bool:
        return bool(self.rows(query.limit(1)))

    def execute(self, statement: Executable, rows: Sequence[Mapping[str, Any]] | None = None) -> int:
        """Run a statement, once for each of `rows` if they are given. Returns how many rows it changed."""
        if rows is not None and not rows:
            return 0
        with self.transaction() as connection:
            return connection.execute(statement, rows).rowcount

    def upsert(self, table: Table, rows: Sequence[Mapping[str, Any]], *, replace: bool = True) -> int:
        """Insert rows. One whose primary key is taken replaces the old row, or else is skipped."""
        if not rows:
            return 0
        insert = import_module(f"sqlalchemy.dialects.{self.engine.dialect.name}").insert(table)
        changes = {name: insert.excluded[name] for name in rows[0] if name not in table.primary_key}
        if replace:
            return self.execute(insert.on_conflict_do_update(index_elements=table.primary_key, set_=changes), rows)
        return self.execute(insert.on_conflict_do_nothing(), rows)

    def among(self, column: ColumnElement[Any], values: Iterable[Any]) -> ColumnElement[bool]:
        """`column IN values`, with one parameter however many values there are."""
        if self.is_sqlite:
            listed = func.json_each(msgspec.json.encode(list(values)).decode()).table_valued("value")
            return column.in_(select(listed.c.value))
        return column == any_(literal(list(values), ARRAY(column.type)))

    def append(self, table: Table, frame: pl.DataFrame) -> None:
        """Insert a frame by the driver's fastest way."""
        if frame.is_empty():
            return
        # sqlite3 looks for an adapter for each None and bool, which takes longer than storing it.
        filled = (column for column in frame if column.null_count() < frame.height)
        frame = frame.select(map(_as_stored, filled))
        target = f"{table.name} ({', '.join(map(self.engine.dialect.identifier_preparer.quote, frame.columns))})"
        with self.transaction() as connection:
            cursor: Any = connection.connection.cursor()
            if self.is_sqlite:
                row = f"({', '.join('?' * frame.width)})"
                for piece in frame.iter_slices(_VALUES_AT_ONCE // frame.width):
                    values = list(chain.from_iterable(zip(*(column.to_list() for column in piece), strict=True)))
                    # The transaction is undone as a whole, so OR FAIL spares each statement a journal of its own.
                    cursor.execute(f"INSERT OR FAIL INTO {target} VALUES {', '.join([row] * piece.height)}", values)
            else:
                cursor.copy_expert(f"COPY {target} FROM STDIN CSV", io.StringIO(frame.write_csv(include_header=False)))

    def revision(self) -> str | None:
        with self.engine.connect() as connection:
            if not inspect(connection).has_table("kds_state_version"):
                return None
            found: str | None = connection.scalar(text("SELECT version_num FROM kds_state_version"))
            return found

    def _migrate(self) -> None:
        if self.is_sqlite:
            try:
                self._file.parent.mkdir(parents=True, exist_ok=True)
            except OSError as error:
                raise UnavailableError(f"Cannot create {self._file.parent}: {error.strerror}") from error
        if (found := self.revision()) != REVISION:
            if found and found > REVISION:
                raise InputError(f"The state store has version {found}, from a newer release. Upgrade kds-cdc.")
            self._upgrade()
        self._is_migrated = True

    def _upgrade(self) -> None:
        from alembic import command
        from alembic.config import Config
        from filelock import FileLock

        # Alembic keeps its context in a module, and SQLite does not wait for its turn to change the journal mode.
        lock = FileLock(f"{self._file}.lock") if self.is_sqlite else nullcontext()
        with _ALEMBIC, lock, self.engine.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("PRAGMA page_size = 8192")
                connection.exec_driver_sql("PRAGMA journal_mode = WAL")
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.execute(select(func.pg_advisory_xact_lock(_MIGRATION_LOCK)))
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
            command.upgrade(config, "head")
            connection.commit()


def _as_stored(column: pl.Series) -> pl.Series:
    if column.dtype.is_temporal():
        return column.dt.to_string("%Y-%m-%d %H:%M:%S%.6f")  # as SQLAlchemy writes it to SQLite
    return column.cast(int) if column.dtype.to_python() is bool else column


def _configure_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # `transaction` begins them, and takes the write lock at once
    for pragma in _SQLITE_PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
