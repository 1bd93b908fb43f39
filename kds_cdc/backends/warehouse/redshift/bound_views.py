"""Changing views on Redshift, which binds a view to the columns that it reads and replaces one only with equal columns.

A view whose columns change is renamed to `<name>$<number>`, and its successor gets its grants. Users' views follow the
renamed one, which passes the successor's rows on in the old columns for as long as any of them reads it.
"""

import re
from collections.abc import Collection, Iterator, Mapping

from kds_cdc.backends.warehouse import SCHEMAS, Session, quote
from kds_cdc.errors import StatementError

_DRAFT = "kds_meta.draft_view"
_RELATIONS = "pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
_ACL_ITEM = re.compile(r'(?P<group>group )?(?:"(?P<quoted>(?:[^"]|"")*)"|(?P<name>[^=]*))=(?P<rights>[^/]*)/')


def set_views(session: Session, selects: Mapping[str, str], obsolete: Collection[str]) -> None:
    present = _views(session)
    for name, select in selects.items():
        if name not in present or _has_same_columns(session, name, select):
            session.execute(f"CREATE OR REPLACE VIEW {name} AS {select}")
        else:
            number = max((int(one.rpartition("$")[2]) for one in _predecessors(present, name)), default=0) + 1
            grantees = list(_grantees(session, name))
            aside = quote(f"{name.partition('.')[2]}${number}")
            session.execute(f"ALTER TABLE {name} RENAME TO {aside}")
            session.execute(f"CREATE VIEW {name} AS {select}")
            for grantee in grantees:
                session.execute(f"GRANT SELECT ON {name} TO {grantee}")

    # All are emptied first, since one may be read only by another that is about to go.
    present = _views(session)
    renamed = {old: name for name in (*selects, *obsolete) for old in _predecessors(present, name)}
    for view in (*renamed, *obsolete):
        _replace_columns(session, view, None)
    for old, name in renamed.items():
        if name in selects and _readers(session, old):
            _replace_columns(session, old, name)
        else:
            _drop(session, old)
    for view in obsolete:
        _drop(session, view)


def detach(session: Session, table: str, views: Collection[str]) -> None:
    for reader in _readers(session, table):
        if reader in views:
            _replace_columns(session, reader, None)


def require_unread(session: Session, relation: str, column: str | None = None) -> None:
    if readers := _readers(session, relation, column):
        what = relation.partition("$")[0] + (f".{column}" if column else "")
        raise StatementError(
            f"{what} has to change or go, but is read by the view {', '.join(readers)}."
            " Drop that view, or create it again WITH NO SCHEMA BINDING."
        )


def _drop(session: Session, view: str) -> None:
    require_unread(session, view)
    session.execute(f"DROP VIEW {_quoted(view)}")


def _replace_columns(session: Session, view: str, source: str | None) -> None:
    """Keep the view's columns, and fill those that `source` has in the same type. No other may be in use."""
    offered = _columns(session, source) if source else []
    values = []
    for name, type_ in _columns(session, view):
        if (name, type_) in offered:
            values.append(quote(name))
            continue
        if source:
            require_unread(session, view, name)
        values.append(f"CAST(NULL AS {type_}) AS {quote(name)}")
    rows = f" FROM {source}" if source else ""
    session.execute(f"CREATE OR REPLACE VIEW {_quoted(view)} AS SELECT {', '.join(values)}{rows}")


def _has_same_columns(session: Session, view: str, select: str) -> bool:
    """Redshift has no savepoints, so just trying to replace the view could fail the whole transaction."""
    session.execute(f"CREATE VIEW {_DRAFT} AS {select}")
    is_same = _columns(session, _DRAFT) == _columns(session, view)
    session.execute(f"DROP VIEW {_DRAFT}")
    return is_same


def _grantees(session: Session, view: str) -> Iterator[str]:
    """Who may select from the view, as GRANT names them. Its access list has users and groups, but no roles."""
    [(items,)] = session.rows(f"SELECT array_to_string(c.relacl, '\n') FROM {_RELATIONS} WHERE {_is(session, view)}")
    for item in filter(None, map(_ACL_ITEM.match, (items or "").split("\n"))):
        name = item["name"] if item["quoted"] is None else item["quoted"].replace('""', '"')
        if "r" in item["rights"]:
            option = " WITH GRANT OPTION" if "r*" in item["rights"] else ""
            yield f"{'GROUP ' if item['group'] else ''}{quote(name)}{option}" if name else "PUBLIC"
    schema, name = map(session.literal, view.split("."))
    for (role,) in session.rows(
        f"SELECT identity_name FROM svv_relation_privileges WHERE namespace_name = {schema} AND relation_name = {name}"
        " AND identity_type = 'role' AND privilege_type = 'SELECT'"
    ):
        yield f"ROLE {quote(role)}"


def _readers(session: Session, relation: str, column: str | None = None) -> list[str]:
    """The views that are bound to it. Late-binding ones are not."""
    of_column = f" AND a.attname = {session.literal(column.lower())}" if column else ""
    found = session.rows(
        f"SELECT vn.nspname, v.relname FROM {_RELATIONS} JOIN pg_depend d ON d.refobjid = c.oid"
        " JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class"
        " JOIN pg_namespace vn ON vn.oid = v.relnamespace"
        " LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid"
        f" WHERE {_is(session, relation)} AND v.oid <> c.oid{of_column}"
    )
    return sorted(set(map(".".join, found)))


def _columns(session: Session, view: str) -> list[tuple[str, str]]:
    found = session.rows(
        f"SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM {_RELATIONS}"
        f" JOIN pg_attribute a ON a.attrelid = c.oid WHERE {_is(session, view)} AND a.attnum > 0 ORDER BY a.attnum"
    )
    return [(name, type_) for name, type_ in found]


def _views(session: Session) -> set[str]:
    ours = f"c.relkind = 'v' AND n.nspname IN ({session.literals(SCHEMAS)})"
    return set(map(".".join, session.rows(f"SELECT n.nspname, c.relname FROM {_RELATIONS} WHERE {ours}")))


def _predecessors(views: Collection[str], name: str) -> list[str]:
    return sorted(view for view in views if re.fullmatch(rf"{re.escape(name)}\$\d+", view))


def _is(session: Session, relation: str) -> str:
    schema, name = map(session.literal, relation.split("."))
    return f"n.nspname = {schema} AND c.relname = {name}"


def _quoted(relation: str) -> str:
    return ".".join(map(quote, relation.split(".")))
