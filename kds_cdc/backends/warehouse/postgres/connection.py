"""One connection through psycopg2, whose failures become our errors."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any

import psycopg2
from psycopg2 import errorcodes, extensions
from psycopg2.extensions import cursor as Cursor

from kds_cdc.errors import DeniedError, KdsError, StatementError, UnavailableError

_DEFAULTS = {"connect_timeout": "30", "keepalives_idle": "60", "keepalives_interval": "10"}
_SETTINGS = {
    "standard_conforming_strings": "on",
    "datestyle": "ISO",
    "timezone": "UTC",
    "extra_float_digits": "1",
    "client_min_messages": "error",
    "jit": "off",  # compiling one of our long statements takes longer than running it
}
_OUTAGE_STATES = ("08", "25006", "25P03", "28", "40", "53", "55P03", "57", "58")
"""Connection, standby, idleness, login, conflict, resources, lock, shutdown, system: no tenant causes these."""
_ABOUT_THE_SQL = ("0A", "25", "2B", "3D", "3F", "42", "54")
"""States whose message speaks of the statement, and never of a row."""
_COPY_BYTES = 1 << 18
_AS_TEXT = extensions.new_type((17, 114, 3802), "AS_TEXT", lambda text, _: text)
"""`bytea`, `json` and `jsonb`. psycopg2 would give a memoryview, and round a document's numbers."""


class BusyError(UnavailableError):
    """Another connection held a lock for longer than `lock_timeout`."""


class Connection:
    def __init__(self, parameters: dict[str, str], settings: dict[str, str], *, quotes_rows: bool = False) -> None:
        """With `quotes_rows`, for a user's own query, errors keep the server's message, which may quote a row."""
        self._quotes_rows = quotes_rows
        try:
            self._driver = psycopg2.connect(**(_DEFAULTS | parameters | {"client_encoding": "UTF8"}))
        except psycopg2.Error as error:
            reason = " ".join(str(error).partition("\n")[0].split())
            is_closed = re.search("permission denied for database|not currently accepting connections", reason)
            raise (DeniedError if is_closed else UnavailableError)(f"Cannot connect to PostgreSQL: {reason}") from None
        self._driver.autocommit = True
        extensions.register_type(_AS_TEXT, self._driver)
        self._thread = ThreadPoolExecutor(1, "postgres")
        try:
            self.run("; ".join(f"SET {name} = '{value}'" for name, value in (_SETTINGS | settings).items()))
        except BaseException:
            self.close()
            raise

    @property
    def in_transaction(self) -> bool:
        return bool(self._driver.info.transaction_status != extensions.TRANSACTION_STATUS_IDLE)

    def run(self, sql: str) -> Cursor:
        if "\0" in sql:
            raise StatementError("PostgreSQL accepts no NUL character in a statement.")
        return self._call(lambda cursor: cursor.execute(sql))

    def copy(self, sql: str, file: Any) -> Cursor:
        """Run COPY FROM STDIN or TO STDOUT. The latter calls `file.write` once for each row."""
        return self._call(lambda cursor: cursor.copy_expert(sql, file, _COPY_BYTES))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.run("BEGIN ISOLATION LEVEL READ COMMITTED")
        try:
            yield
        except BaseException:
            with suppress(KdsError):
                self.run("ROLLBACK")
            raise
        if self.run("COMMIT").statusmessage != "COMMIT":
            raise StatementError("PostgreSQL rolled the transaction back, because one of its statements failed.")

    def close(self) -> None:
        """The server rolls back whatever is open."""
        self._thread.shutdown()
        self._driver.close()

    def _call(self, use: Callable[[Cursor], None]) -> Cursor:
        """Run in another thread, because psycopg2 would hold Ctrl-C back until the statement has ended."""
        try:
            cursor = self._driver.cursor()
            self._thread.submit(use, cursor).result()
        except psycopg2.Error as error:
            raise self._translated(error) from None
        except BaseException:
            with suppress(psycopg2.Error):
                self._driver.cancel()
            raise
        return cursor

    def _translated(self, error: psycopg2.Error) -> KdsError:
        state, message = error.diag.sqlstate, error.diag.message_primary or ""
        if state is None:
            return UnavailableError("The connection to PostgreSQL was lost. Unfinished work runs again.")
        if self._quotes_rows and not state.startswith(_OUTAGE_STATES):
            return StatementError(f"{message}. {error.diag.message_hint or ''}".strip())
        if state.startswith(_ABOUT_THE_SQL + _OUTAGE_STATES):
            message = re.sub(r"'.*'", "'...'", message, flags=re.DOTALL)
        else:
            message = "an error"
            with suppress(KeyError):
                message = errorcodes.lookup(state).lower().replace("_", " ")
        text = f"{message} (SQLSTATE {state})"
        if state == errorcodes.INSUFFICIENT_PRIVILEGE:
            return DeniedError(f"PostgreSQL denies access: {text}.")
        if state.startswith(_OUTAGE_STATES):
            kind = BusyError if state == errorcodes.LOCK_NOT_AVAILABLE else UnavailableError
            return kind(f"PostgreSQL is unavailable: {text}.")
        return StatementError(f"PostgreSQL refused a statement: {text}.")
