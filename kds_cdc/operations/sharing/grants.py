"""Lets a company's readers see its own curated rows and history, through schemas of views in each of its databases."""

from collections.abc import Sequence
from dataclasses import dataclass

from kds_cdc.backends import Backends
from kds_cdc.backends.warehouse import SCHEMAS, Session
from kds_cdc.backends.warehouse.postgres import Postgres
from kds_cdc.backends.warehouse.redshift import Redshift
from kds_cdc.errors import InputError
from kds_cdc.support import company_views
from kds_cdc.support.company_views import company_schema


@dataclass(frozen=True)
class Grant:
    database: str
    schema: str
    views: list[str]
    history_schema: str
    history_views: list[str]
    statements: list[str]


def grant(
    backends: Backends, company_id: str, users: Sequence[str], *, revoke: bool = False, dry_run: bool = False
) -> list[Grant]:
    """Grant to, or revoke from, database users that exist already. Repeating it is harmless."""
    warehouse = backends.warehouse
    if not isinstance(warehouse, Postgres | Redshift):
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
    listed = "SELECT rolname FROM pg_roles" if session.has_barrier_views else "SELECT usename FROM pg_user"
    known = {name for (name,) in session.rows(listed)}
    for user in users:
        if user not in known:
            raise InputError(f"The warehouse has no user {user!r}. Ask an administrator to CREATE USER first.")
        if are_readers and (readable := _readable_tables(session, user)):
            raise InputError(
                f"{user} can already read every company's rows in {readable[0]}. Revoke that, or use another user."
            )


def _readable_tables(session: Session, user: str) -> list[str]:
    may_read = f"has_table_privilege({session.literal(user)}, c.oid, 'select')"
    if session.has_barrier_views:  # PostgreSQL also grants single columns, and has SET ROLE
        may_read = (
            f"EXISTS (SELECT FROM pg_roles r WHERE pg_has_role({session.literal(user)}, r.oid, 'member')"
            " AND has_any_column_privilege(r.oid, c.oid, 'select'))"
        )
    return [
        f"{schema}.{table}"
        for schema, table in session.rows(
            "SELECT n.nspname, c.relname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
            f" WHERE n.nspname IN ({session.literals(SCHEMAS)}) AND c.relkind IN ('r', 'v')"
            f" AND {may_read} ORDER BY 1, 2"
        )
    ]


def _plan_grant(session: Session, database: str, company_id: str, users: Sequence[str]) -> Grant:
    readers, existing = ", ".join(map(session.role, users)), session.tables()
    schemas = {shared: company_schema(company_id, shared) for shared in ("curated", "history")}
    views = {shared: company_views.shown(existing, shared) for shared in schemas}
    statements = []
    for shared, schema in schemas.items():
        statements.append(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        # A late-binding view looks its table up as the reader. USAGE shows the tables' names, and no rows.
        used, missing = f"{schema}, {shared}", views[shared]
        if session.has_barrier_views:
            statements.append(f"COMMENT ON SCHEMA {schema} IS {session.literal(company_id)}")
            present = company_views.present(session, schema)  # replacing a view would have to wait for its readers
            used, missing = schema, [view for view in missing if view not in present]
        statements += [
            *(company_views.definition(session, company_id, shared, view) for view in missing),
            f"GRANT USAGE ON SCHEMA {used} TO {readers}",
            f"GRANT SELECT ON ALL TABLES IN SCHEMA {schema} TO {readers}",
            f"ALTER DEFAULT PRIVILEGES IN SCHEMA {schema} GRANT SELECT ON TABLES TO {readers}",
        ]
    return Grant(database, schemas["curated"], views["curated"], schemas["history"], views["history"], statements)


def _plan_revoke(session: Session, database: str, company_id: str, users: Sequence[str]) -> Grant:
    readers, present = ", ".join(map(session.role, users)), session.rows("SELECT nspname FROM pg_namespace")
    curated, history = company_schema(company_id), company_schema(company_id, "history")
    statements = []
    for schema in (schema for schema in (curated, history) if (schema,) in present):
        statements += [
            f"ALTER DEFAULT PRIVILEGES IN SCHEMA {schema} REVOKE SELECT ON TABLES FROM {readers}",
            f"REVOKE SELECT ON ALL TABLES IN SCHEMA {schema} FROM {readers}",
            f"REVOKE USAGE ON SCHEMA {schema} FROM {readers}",
        ]
    views, history_views = (company_views.present(session, schema) for schema in (curated, history))
    return Grant(database, curated, views, history, history_views, statements)
