"""Lets a company's readers see its own curated rows, through a schema of views in each of its databases."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from kds_cdc.backends import Backends
from kds_cdc.backends.warehouse import SCHEMAS, Session, quote
from kds_cdc.backends.warehouse.redshift import Redshift
from kds_cdc.errors import InputError

_PLAIN_ID = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_NAME_LENGTH = 40


@dataclass(frozen=True)
class Grant:
    database: str
    schema: str
    views: list[str]
    statements: list[str]


def company_schema(company_id: str) -> str:
    """No two companies share one: an id that would lose something in the name gets a digest of itself."""
    name = "readers_" + re.sub(r"[^a-z0-9]", "_", company_id.lower())[:_NAME_LENGTH]
    if _PLAIN_ID.fullmatch(company_id) and len(company_id) <= _NAME_LENGTH:
        return name
    return f"{name}__{hashlib.sha256(company_id.encode()).hexdigest()[:12]}"


def grant(
    backends: Backends, company_id: str, users: Sequence[str], *, revoke: bool = False, dry_run: bool = False
) -> list[Grant]:
    """Grant to, or revoke from, database users that exist already. Repeating it is harmless."""
    warehouse = backends.warehouse
    if not isinstance(warehouse, Redshift):
        raise InputError("The embedded warehouse has no users. Hand out the company's folder of the export instead.")
    tenants = backends.state.tenants
    # The company's tenants may have moved since the grant, so a revoke looks in every database.
    databases = tenants.by_database(None if revoke else tenants.chosen((), company_id)).keys()
    plans = []
    for database in sorted(databases & warehouse.databases()):
        with warehouse.write(database) as session:
            _check_users(session, users, are_readers=not revoke)
            plan = (_plan_revoke if revoke else _plan_grant)(session, database, company_id, users)
            plans += [plan] if plan.views else []
    if not plans:
        lacks = "nothing to revoke" if revoke else "no curated tables yet. Grant after its first sweep"
        raise InputError(f"The company {company_id!r} has {lacks}.")
    for plan in [] if dry_run else plans:
        with warehouse.write(plan.database) as session, session.transaction():
            for statement in plan.statements:
                session.execute(statement)
    return plans


def _check_users(session: Session, users: Sequence[str], *, are_readers: bool) -> None:
    known = {name for (name,) in session.rows("SELECT usename FROM pg_user")}
    for user in users:
        if user not in known:
            raise InputError(f"Redshift has no user {user!r}. Ask an administrator to CREATE USER first.")
        if are_readers and (readable := _readable_tables(session, user)):
            raise InputError(
                f"{user} can already read every company's rows in {readable[0]}. Revoke that, or use another user."
            )


def _readable_tables(session: Session, user: str) -> list[str]:
    return [
        f"{schema}.{table}"
        for schema, table in session.rows(
            "SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
            f" WHERE n.nspname IN ({session.literals(SCHEMAS)}) AND c.relkind IN ('r', 'v')"
            f" AND has_table_privilege({session.literal(user)}, c.oid, 'select') ORDER BY 1, 2"
        )
    ]


def _plan_grant(session: Session, database: str, company_id: str, users: Sequence[str]) -> Grant:
    schema, readers = company_schema(company_id), ", ".join(map(quote, users))
    views = sorted(
        name.removeprefix("curated.")
        for name, columns in session.tables().items()
        if name.startswith("curated.") and "company_id" in columns
    )
    statements = [
        f"CREATE SCHEMA IF NOT EXISTS {schema}",
        # OFFSET keeps a reader's own conditions from running first, where a failing cast would quote another
        # company's value. Late binding lets the pipeline go on changing the table's columns.
        *(
            f"CREATE OR REPLACE VIEW {schema}.{quote(view)} AS SELECT * FROM curated.{quote(view)}"
            f" WHERE company_id = {session.literal(company_id)} OFFSET 0 WITH NO SCHEMA BINDING"
            for view in views
        ),
        # A late-binding view looks its table up as the reader. USAGE shows the tables' names, and none of their rows.
        f"GRANT USAGE ON SCHEMA {schema}, curated TO {readers}",
        f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {readers}",
    ]
    return Grant(database, schema, views, statements)


def _plan_revoke(session: Session, database: str, company_id: str, users: Sequence[str]) -> Grant:
    schema, readers = company_schema(company_id), ", ".join(map(quote, users))
    views = session.rows(f"SELECT viewname FROM pg_views WHERE schemaname = {session.literal(schema)} ORDER BY 1")
    statements = [
        f"REVOKE SELECT ON ALL TABLES IN SCHEMA {schema} FROM {readers}",
        f"REVOKE USAGE ON SCHEMA {schema} FROM {readers}",
    ]
    return Grant(database, schema, [view for (view,) in views], statements)
