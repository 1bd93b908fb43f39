"""Amazon Redshift, provisioned or Serverless.

Nothing here repeats a statement whose outcome is unknown. The caller gets `UnavailableError`, and its whole stage,
which is idempotent, runs again.
"""

from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager

from kds_cdc.backends.warehouse import SCHEMAS, Session, Warehouse, quote
from kds_cdc.backends.warehouse.redshift.address import Address
from kds_cdc.backends.warehouse.redshift.connection import NO_SUCH_DATABASE, Connection, RefusedError
from kds_cdc.backends.warehouse.redshift.login import Login
from kds_cdc.backends.warehouse.redshift.session import MAX_TEXT_BYTES, MUTEX, RedshiftSession
from kds_cdc.errors import KdsError, StatementError

_SYSTEM_DATABASES = {"template0", "template1", "padb_harvest", "sys:internal", "awsdatacatalog"}


class Redshift(Warehouse):
    max_text_bytes = MAX_TEXT_BYTES

    def __init__(self, url: str) -> None:
        self.address = Address.parse(url)
        self._login = Login(self.address)

    def databases(self) -> set[str]:
        """Every database that counts towards Redshift's quota, ours or not."""
        with closing(self._connect(self.address.database)) as connection:
            return {name for (name,) in connection.run("SELECT datname FROM pg_database").rows} - _SYSTEM_DATABASES

    def exists(self, database: str) -> bool:
        return database in self.databases()

    @contextmanager
    def write(self, database: str) -> Iterator[Session]:
        try:
            connection = self._connect(database)
        except RefusedError as error:
            if error.state != NO_SUCH_DATABASE:
                raise
            self._create(database)
            connection = self._connect(database)
        with closing(connection):
            session = RedshiftSession(connection, self.address.iam_role)
            _prepare(session)
            yield session

    @contextmanager
    def read(self, database: str, tenant_id: str | None = None) -> Iterator[Session]:
        from kds_cdc.backends.warehouse.redshift.reader import Reader

        with closing(self._connect(database)) as connection:
            yield Reader(connection, self.address.iam_role, tenant_id)

    def wipe_deleted(self, database: str, tables: Collection[str]) -> None:
        """Redshift's automatic vacuum, like its default of 95 percent, passes over blocks with few deleted rows."""
        if not self.exists(database):
            return
        with closing(self._connect(database)) as connection:
            present = connection.run("SELECT schemaname, tablename FROM pg_tables").rows
            for table in sorted(set(map(".".join, present)).intersection(tables)):
                connection.run(f"VACUUM DELETE ONLY {table} TO 100 PERCENT")

    def _connect(self, database: str) -> Connection:
        return Connection(self.address, self._login, database)

    def _create(self, database: str) -> None:
        try:
            with closing(self._connect(self.address.database)) as connection:
                connection.run(f"CREATE DATABASE {quote(database)}")
        except KdsError:
            # Redshift words a lost race and a full quota in several ways, so look instead of reading the message.
            found = self.databases()
            if database in found:
                return
            if len(found) >= self.address.database_quota:
                raise StatementError(
                    f"Cannot create the database {database}: Redshift allows {self.address.database_quota}. Let"
                    " tenants share one, through the mapping's database column or KDS_CDC_DATABASE_TEMPLATE."
                ) from None
            raise


def _prepare(session: Session) -> None:
    """Create the schemas and then the mutex, so that finding the mutex proves the rest."""
    schema, table = map(session.literal, MUTEX.split("."))
    if session.rows(f"SELECT 1 FROM pg_tables WHERE schemaname = {schema} AND tablename = {table}"):
        return
    statements = [f"CREATE SCHEMA IF NOT EXISTS {name}" for name in SCHEMAS]
    for statement in [*statements, f"CREATE TABLE IF NOT EXISTS {MUTEX} (unused INTEGER)"]:
        try:
            session.execute(statement)
        except KdsError:
            # IF NOT EXISTS does not see another writer's uncommitted object. That writer has committed by now.
            session.execute(statement)
