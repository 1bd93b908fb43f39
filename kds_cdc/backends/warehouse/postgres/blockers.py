"""Deals with readers that block the pipeline. They never block a change of rows, but DDL needs an exclusive lock.

DDL gives readers a grace period and then ends their connections, as a standby server does.
"""

import time
from collections.abc import Sequence
from typing import Any

from kds_cdc.backends.warehouse.postgres.connection import BusyError, Connection
from kds_cdc.errors import DeniedError, UnavailableError

WRITER = "kds-cdc"
"""The `application_name` of the pipeline's own connections, which are waited for and never ended."""
_TRY_MILLISECONDS = 300
"""The `lock_timeout` of each try. It is under `deadlock_timeout`, so that a deadlock never aborts our transaction.

New readers queue behind each try for just as long.
"""
_LAST_WAIT_SECONDS = 10
"""After the grace period, the wait for transactions of other databases and of standby servers, which we never end."""
_IS_OURS = f"(application_name = '{WRITER}' AND usename = session_user)"
_OTHERS = (
    "SELECT pid, usename FROM pg_stat_activity WHERE datname = current_database()"
    f" AND usename IS NOT NULL AND NOT {_IS_OURS}"
)


class Blockers:
    def __init__(self, connection: Connection, grace_seconds: float) -> None:
        self._connection, self._grace_seconds = connection, grace_seconds
        self._waited = 0.0

    def run_exclusively(self, sql: str, relation: str) -> None:
        """Run a statement that needs an exclusive lock on the relation, which is given as a SQL literal."""
        run, is_nested = self._connection.run, self._connection.in_transaction
        while True:
            started = time.monotonic()
            run(f"{'SAVEPOINT alone; ' if is_nested else ''}SET lock_timeout = {_TRY_MILLISECONDS}")
            try:
                run(sql)
            except BusyError:
                run("ROLLBACK TO alone; RELEASE alone" if is_nested else "RESET lock_timeout")
            else:
                run(f"RESET lock_timeout{'; RELEASE alone' if is_nested else ''}")
                return
            self._waited += time.monotonic() - started
            if self._waited >= self._grace_seconds:
                held = f"SELECT pid FROM pg_locks WHERE relation = to_regclass({relation}) AND granted"
                self._end(run(f"SELECT pg_stat_clear_snapshot(); {_OTHERS} AND pid IN ({held})").fetchall())
                self._wait_for_autovacuum(relation)

    def outlast_snapshots(self) -> None:
        """Return once no transaction can see what has been deleted so far. Until then a rewrite would keep it."""
        run, deadline = self._connection.run, time.monotonic() + self._grace_seconds
        [(now,)] = run("SELECT CAST(pg_current_xact_id() AS xid)")
        older = f"GREATEST(age(backend_xmin), age(backend_xid)) > age(xid '{now}')"
        # A snapshot is as old as the oldest write that is under way in any database.
        anywhere = (
            f"SELECT pid, {_IS_OURS} FROM pg_stat_activity WHERE {older} AND usename IS NOT NULL"
            f" AND (datname = current_database() OR datname IS NULL OR age(backend_xid) > age(xid '{now}'))"
            " AND pid <> pg_backend_pid()"
        )
        while found := run(anywhere).fetchall():
            # Our own transaction ends by itself, and until then makes every other snapshot look old.
            if any(is_ours for _, is_ours in found):
                deadline = time.monotonic() + self._grace_seconds
            elif time.monotonic() >= deadline + _LAST_WAIT_SECONDS:
                raise UnavailableError(
                    f"PostgreSQL keeps the deleted values for a transaction of its process {found[0][0]}."
                    " Try again when that has ended."
                )
            elif time.monotonic() >= deadline:
                self._end(run(f"{_OTHERS} AND {older}").fetchall())
            time.sleep(0.1)

    def _wait_for_autovacuum(self, relation: str) -> None:
        """Autovacuum yields only to a lock request that waits for `deadlock_timeout`. No reader blocks this request."""
        is_table = f"SELECT CAST(oid AS regclass) FROM pg_class WHERE oid = to_regclass({relation}) AND relkind = 'r'"
        for (table,) in self._connection.run(is_table) if self._connection.in_transaction else ():
            self._connection.run(f"LOCK {table} IN SHARE UPDATE EXCLUSIVE MODE")

    def _end(self, readers: Sequence[Sequence[Any]]) -> None:
        for pid, user in readers:
            try:
                self._connection.run(f"SELECT pg_terminate_backend({pid})")
            except DeniedError:
                raise DeniedError(
                    f"A table has to change, but {user} keeps a transaction open in PostgreSQL's process {pid}. End it."
                    " With `GRANT pg_signal_backend` the pipeline does that itself, to all but superusers."
                ) from None
