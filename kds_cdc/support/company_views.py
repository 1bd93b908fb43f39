"""The schemas through which a company's readers see its own rows. `grant` makes them, and migrations update them."""

import hashlib
import re
from collections.abc import Collection, Iterable, Mapping

from kds_cdc.backends.warehouse import Session, quote
from kds_cdc.support.warehouse_tables import Existing

_PREFIXES = {"curated": "readers_", "history": "history_"}
_PLAIN_ID = re.compile(r"[a-z0-9]+(-[a-z0-9]+)*")
_PLAIN_TABLE = re.compile(r"\w+\.[a-z0-9_]+")
_NAME_LENGTH = 40


def company_schema(company_id: str, shared: str = "curated") -> str:
    """The name of a company's schema. It is unique: an id that the name cannot spell exactly gets a hash added."""
    name = _PREFIXES[shared] + re.sub(r"[^a-z0-9]", "_", company_id.lower())[:_NAME_LENGTH]
    if _PLAIN_ID.fullmatch(company_id) and len(company_id) <= _NAME_LENGTH:
        return name
    return f"{name}__{hashlib.sha256(company_id.encode()).hexdigest()[:12]}"


def shown(existing: Mapping[str, Collection[str]], shared: str) -> list[str]:
    """The tables and views of a shared schema that a company gets a view of, without the old ones named with `$`."""
    names = (name for name, columns in existing.items() if "company_id" in columns and _PLAIN_TABLE.fullmatch(name))
    return sorted(name.removeprefix(f"{shared}.") for name in names if name.startswith(f"{shared}."))


def select(session: Session, company_id: str, shared: str, name: str) -> str:
    return f"SELECT * FROM {shared}.{quote(name)} WHERE company_id = {session.literal(company_id)}"


def definition(session: Session, company_id: str, shared: str, name: str) -> str:
    """On Redshift, OFFSET keeps a reader's own conditions from running first, where a failing cast would quote another
    company's value. Late binding lets the pipeline go on changing the table's columns.
    """
    view, rows = f"{company_schema(company_id, shared)}.{quote(name)}", select(session, company_id, shared, name)
    if session.has_barrier_views:
        return f"CREATE OR REPLACE VIEW {view} WITH (security_barrier) AS {rows}"
    return f"CREATE OR REPLACE VIEW {view} AS {rows} OFFSET 0 WITH NO SCHEMA BINDING"


def present(session: Session, schema: str) -> list[str]:
    found = session.rows(f"SELECT viewname FROM pg_views WHERE schemaname = {session.literal(schema)} ORDER BY 1")
    return [name for (name,) in found if "$" not in name]


def bound(session: Session) -> set[str]:
    """The companies' views on PostgreSQL. It binds them to their tables, so they change with the shared views."""
    return {f"{schema}.{name}" for schema in _company_schemas(session) for name in present(session, schema)}


def wanted(session: Session, existing: Mapping[str, Collection[str]]) -> dict[str, str]:
    """The SELECT of each view that the companies should have on PostgreSQL, for `Session.set_views`."""
    return {
        f"{schema}.{name}": select(session, company_id, shared, name)
        for schema, (company_id, shared) in _company_schemas(session).items()
        for name in shown(existing, shared)
    }


def _company_schemas(session: Session) -> dict[str, tuple[str, str]]:
    """On PostgreSQL, each company schema's company and shared schema. The company is read from the schema's comment."""
    if not session.has_barrier_views:
        return {}
    return {
        schema: (company_id, shared)
        for schema, company_id in session.rows("SELECT nspname, obj_description(oid, 'pg_namespace') FROM pg_namespace")
        for shared in _PREFIXES
        if company_id and schema == company_schema(company_id, shared)
    }


def follow(session: Session, company_ids: Iterable[str], existing: Existing, dropped: Collection[str]) -> None:
    """On Redshift, add and drop the companies' views as the shared tables have changed.

    The schemas' default privileges grant a new view to the readers.
    """
    schemas = {name for (name,) in session.rows("SELECT nspname FROM pg_namespace")}
    for company_id, shared in ((company_id, shared) for company_id in company_ids for shared in _PREFIXES):
        if (schema := company_schema(company_id, shared)) in schemas:
            views = present(session, schema)
            for name in (name for name in shown(existing, shared) if name not in views):
                session.execute(definition(session, company_id, shared, name))
            for name in (name for name in views if f"{shared}.{name}" in dropped):
                session.execute(f"DROP VIEW {schema}.{quote(name)}")
