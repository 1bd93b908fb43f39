"""Changing views on PostgreSQL and Redshift, which can replace a view only with one that has the same columns.

Dropping a view would take the users' own views on it along. So a view whose columns change is renamed to
`<name>$<number>`, and its successor gets its grants. The users' views then read the renamed one, which gives the
successor's rows in the old columns. It is dropped once no view reads it.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping

from kds_cdc.backends.warehouse import Session, quote
from kds_cdc.errors import StatementError

RELATIONS = "pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace"
_DRAFT = "kds_meta.draft_view"


class BoundViews(ABC):
    ADVICE: str
    """What to do about a user's view that is in the way."""

    def __init__(self, session: Session) -> None:
        self.session = session

    @abstractmethod
    def grants(self, view: str, columns: Collection[str]) -> Iterator[tuple[str, str]]:
        """Who may select from the view or from these of its columns: a privilege and a grantee, as GRANT has them."""

    def options(self, view: str) -> str:
        """What follows the name in CREATE VIEW."""
        return ""

    def is_same(self, view: str, other: str) -> bool:
        """Whether two views with equal columns are known to have one definition."""
        return False

    def set(self, selects: Mapping[str, str], obsolete: Collection[str]) -> None:
        present = self._views()
        for name, select in selects.items():
            self._set(name, select, present)

        # Detach all old views first, since one may be read only by another that is about to go.
        present = self._views()
        renamed = {old: name for name in (*selects, *obsolete) for old in _predecessors(present, name)}
        for view in (*renamed, *obsolete):
            self._replace_columns(view, None)
        for old, name in renamed.items():
            if name in selects and self._readers(old):
                self._replace_columns(old, name)
            else:
                self._drop(old)
        for view in obsolete:
            self._drop(view)

    def detach(self, table: str, views: Collection[str]) -> None:
        for reader in self._readers(table):
            if reader in views:
                self._replace_columns(reader, None)

    def require_unread(self, relation: str, column: str | None = None) -> None:
        if readers := self._readers(relation, column):
            what = relation.partition("$")[0] + (f".{column}" if column else "")
            raise StatementError(
                f"{what} has to change or go, but is read by the view {', '.join(readers)}. {self.ADVICE}"
            )

    def matches(self, relation: str) -> str:
        """The SQL condition that finds a relation in `RELATIONS`."""
        schema, name = map(self.session.literal, relation.split("."))
        return f"n.nspname = {schema} AND c.relname = {name}"

    def _set(self, name: str, select: str, present: Collection[str]) -> None:
        execute, definition = self.session.execute, f"VIEW {name}{self.options(name)} AS {select}"
        if name not in present:
            execute(f"CREATE OR REPLACE {definition}")
            return
        # Redshift has no savepoints, so just trying to replace the view could fail the whole transaction.
        execute(f"CREATE VIEW {_DRAFT} AS {select}")
        columns, is_same = self._columns(_DRAFT), self.is_same(name, _DRAFT)
        execute(f"DROP VIEW {_DRAFT}")
        if columns != self._columns(name):
            number = max((int(one.rpartition("$")[2]) for one in _predecessors(present, name)), default=0) + 1
            grants = list(self.grants(name, dict(columns)))
            aside = quote(f"{name.partition('.')[2]}${number}")
            execute(f"ALTER TABLE {name} RENAME TO {aside}")
            execute(f"CREATE {definition}")
            for privilege, grantee in grants:
                execute(f"GRANT {privilege} ON {name} TO {grantee}")
        elif not is_same:
            execute(f"CREATE OR REPLACE {definition}")

    def _drop(self, view: str) -> None:
        self.require_unread(view)
        self.session.execute(f"DROP VIEW {_quoted(view)}")

    def _replace_columns(self, view: str, source: str | None) -> None:
        """Redefine a view with the same columns: those that `source` has in the same type, and NULL for the others.

        With a `source`, it is an error if another view reads one of those NULL columns.
        """
        offered = self._columns(source) if source else []
        values = []
        for name, type_ in self._columns(view):
            if (name, type_) in offered:
                values.append(quote(name))
                continue
            if source:
                self.require_unread(view, name)
            values.append(f"CAST(NULL AS {type_}) AS {quote(name)}")
        rows = f" FROM {source}" if source else ""
        self.session.execute(f"CREATE OR REPLACE VIEW {_quoted(view)} AS SELECT {', '.join(values)}{rows}")

    def _readers(self, relation: str, column: str | None = None) -> list[str]:
        """The views that read the relation, or one column of it. Redshift's late-binding views do not count."""
        of_column = f" AND a.attname = {self.session.literal(column.lower())}" if column else ""
        found = self.session.rows(
            f"SELECT vn.nspname, v.relname FROM {RELATIONS} JOIN pg_depend d ON d.refobjid = c.oid"
            " JOIN pg_rewrite r ON r.oid = d.objid JOIN pg_class v ON v.oid = r.ev_class"
            " JOIN pg_namespace vn ON vn.oid = v.relnamespace"
            " LEFT JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum = d.refobjsubid"
            f" WHERE {self.matches(relation)} AND v.oid <> c.oid{of_column}"
        )
        return sorted(set(map(".".join, found)))

    def _columns(self, view: str) -> list[tuple[str, str]]:
        found = self.session.rows(
            f"SELECT a.attname, format_type(a.atttypid, a.atttypmod) FROM {RELATIONS}"
            f" JOIN pg_attribute a ON a.attrelid = c.oid WHERE {self.matches(view)} AND a.attnum > 0 ORDER BY a.attnum"
        )
        return [(name, type_) for name, type_ in found]

    def _views(self) -> Collection[str]:
        found = self.session.rows(f"SELECT n.nspname, c.relname FROM {RELATIONS} WHERE c.relkind = 'v'")
        return set(map(".".join, found))


class BoundViewsSession(Session):
    """A session that looks for dependent views before it changes a table."""

    _views: BoundViews

    def drop_column(self, table: str, column: str) -> None:
        self._views.require_unread(table, column)
        super().drop_column(table, column)

    def drop_table(self, table: str) -> None:
        self._views.require_unread(table)
        super().drop_table(table)

    def detach_views(self, table: str, views: Collection[str]) -> None:
        self._views.detach(table, views)

    def set_views(self, selects: Mapping[str, str], obsolete: Collection[str]) -> None:
        self._views.set(selects, obsolete)


def _predecessors(views: Collection[str], name: str) -> list[str]:
    return sorted(view for view in views if view.startswith(f"{name}$") and re.search(r"\$\d+$", view))


def _quoted(relation: str) -> str:
    return ".".join(map(quote, relation.split(".")))
