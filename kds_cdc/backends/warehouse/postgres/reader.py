"""A session for SQL that a user typed: it changes nothing and, for a tenant, sees only that tenant's rows."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from kds_cdc.backends.warehouse import Result, quote
from kds_cdc.backends.warehouse.postgres import names
from kds_cdc.backends.warehouse.postgres.connection import Connection
from kds_cdc.backends.warehouse.postgres.session import Writer
from kds_cdc.backends.warehouse.user_queries import UserQuery
from kds_cdc.errors import StatementError

_FETCH = "FETCH 2048 FROM found"


class Reader(Writer):
    def __init__(self, connection: Connection, tenant_id: str | None) -> None:
        super().__init__(connection)
        self._tenant_id = tenant_id

    def execute(self, sql: str) -> None:
        self.query(sql)

    def query(self, sql: str) -> Result:
        run = self._connection.run
        run("ROLLBACK")
        checked = UserQuery(sql, "postgres", self._is_pure)
        # PostgreSQL reads `value.name` as `name(value)`, if there is no such field.
        checked.require_pure(name for name in checked.field_names() if name.startswith(("pg_", "lo_")))
        if self._tenant_id is not None:
            sql = checked.for_tenant(self._tenant_id, self._relations)
        for name in checked.quoted_names():
            if names.stored(name) != name.lower():
                sql = sql.replace(quote(name), quote(names.stored(name)))
        try:
            cursor = run(f"BEGIN READ ONLY; DECLARE found NO SCROLL CURSOR FOR {sql}\n; {_FETCH}")
        except StatementError:
            run("ROLLBACK")
            raise
        return Result(self._whole_names([column.name for column in cursor.description]), self._rows(cursor.fetchall()))

    def _rows(self, page: list[Sequence[Any]]) -> Iterator[Sequence[Any]]:
        while page:
            yield from page
            page = self._connection.run(_FETCH).fetchall()
        self._connection.run("ROLLBACK")

    def _is_pure(self, function: str) -> bool:
        """Whether it is built in and has no side effects. XML functions run queries, and some `pg_` ones read files."""
        [(is_pure,)] = self._connection.run(
            "SELECT BOOL_AND(pronamespace = CAST('pg_catalog' AS regnamespace) AND provolatile <> 'v'"
            f" AND proname !~ '^pg_|xml') FROM pg_proc WHERE proname = {self.literal(function)}"
        )
        return is_pure is not False  # an unknown function passes, so that the user gets PostgreSQL's own error

    @cached_property
    def _relations(self) -> dict[tuple[str, str], bool]:
        found = self._connection.run(
            "SELECT n.nspname, c.relname,"
            " EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attname = 'tenant_id')"
            " FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
            " WHERE c.relkind IN ('r', 'v', 'm', 'p', 'f') AND n.nspname !~ '^(pg_|information_schema$)'"
        )
        return {(schema, name): has_tenant for schema, name, has_tenant in found}
