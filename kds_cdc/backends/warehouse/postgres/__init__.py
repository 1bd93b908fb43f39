"""PostgreSQL. The URL's own database serves only to list and create the tenants' databases."""

import math
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager, suppress
from urllib.parse import unquote

import psycopg2
from psycopg2.extensions import parse_dsn

from kds_cdc.backends.warehouse import Session, Warehouse, quote
from kds_cdc.backends.warehouse.postgres.blockers import WRITER
from kds_cdc.backends.warehouse.postgres.connection import Connection
from kds_cdc.backends.warehouse.postgres.session import Writer
from kds_cdc.errors import InputError, StatementError, UnavailableError

_GRACE_OPTION = "reader_grace_seconds="
_WRITER_SETTINGS = {
    "search_path": "pg_catalog",
    "work_mem": "64MB",
    "temp_buffers": "128MB",
    "random_page_cost": "1.1",  # the rows that a batch changes are recent, and so in memory
    "default_statistics_target": "20",
    # Without these two, a worker that has stalled or died would keep the writers' lock.
    "idle_in_transaction_session_timeout": "10min",
    "tcp_keepalives_idle": "60",
}


class Postgres(Warehouse):
    max_text_bytes = 250_000_000
    """A whole row must stay under 1 GB as it is sent."""

    def __init__(self, url: str) -> None:
        self._parameters, self._grace_seconds = _parse(url)

    def databases(self) -> set[str]:
        with closing(self._connect()) as connection:
            return {name for (name,) in connection.run("SELECT datname FROM pg_database WHERE NOT datistemplate")}

    def exists(self, database: str) -> bool:
        return database in self.databases()

    @contextmanager
    def write(self, database: str) -> Iterator[Writer]:
        try:
            connection = self._connect(database)
        except UnavailableError:  # libpq gives no SQLSTATE for a failed connection
            self._create(database)
            connection = self._connect(database)
        with closing(connection):
            session = Writer(connection, self._grace_seconds)
            session.prepare()
            yield session

    @contextmanager
    def read(self, database: str, tenant_id: str | None = None) -> Iterator[Session]:
        from kds_cdc.backends.warehouse.postgres.reader import Reader

        parameters = self._parameters | {"dbname": database, "application_name": f"{WRITER} query"}
        settings = {"default_transaction_read_only": "on", "cursor_tuple_fraction": "1"}
        with closing(Connection(parameters, settings, quotes_rows=True)) as connection:
            yield Reader(connection, tenant_id)

    def wipe_deleted(self, database: str, tables: Collection[str]) -> None:
        with self.write(database) as session:
            session.rewrite(tables)

    def _connect(self, database: str | None = None) -> Connection:
        chosen = {"dbname": database} if database else {}
        return Connection(self._parameters | chosen | {"application_name": WRITER}, _WRITER_SETTINGS)

    def _create(self, database: str) -> None:
        """The C collation sorts text by its bytes, as the other warehouses do. That also makes the indexes cheaper."""
        if self.exists(database):
            return
        try:
            with closing(self._connect()) as connection:
                connection.run(f"CREATE DATABASE {quote(database)} TEMPLATE template0 ENCODING 'UTF8' LC_COLLATE 'C'")
        except StatementError:
            if not self.exists(database):  # if it exists now, another writer created it first
                raise


def _parse(url: str) -> tuple[dict[str, str], float]:
    """libpq's parameters, and our own option. libpq's message about a bad URL would quote the password."""
    address, _, query = url.partition("?")
    options = [option for option in query.split("&") if option and not option.startswith(_GRACE_OPTION)]
    given = [unquote(one.removeprefix(_GRACE_OPTION)) for one in query.split("&") if one.startswith(_GRACE_OPTION)]
    with suppress(psycopg2.Error, ValueError):
        if 0 <= (grace_seconds := float(given[-1]) if given else 10) < math.inf:
            return {"dbname": "postgres"} | parse_dsn(f"{address}?{'&'.join(options)}"), grace_seconds
    raise InputError(
        "KDS_CDC_WAREHOUSE_URL should be postgresql://user[:password]@host[:port][/database][?option=value&...],"
        " with libpq's options or a number for reader_grace_seconds, and with special characters percent-encoded."
    )
