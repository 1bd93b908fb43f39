"""What replacing a view needs on PostgreSQL: its options, its definition and its grants."""

from collections.abc import Collection, Iterator

from kds_cdc.backends.warehouse import SCHEMAS, quote
from kds_cdc.backends.warehouse.bound_views import BoundViews
from kds_cdc.backends.warehouse.postgres import names


class Views(BoundViews):
    ADVICE = "Drop that view, and create it again after the next sweep."

    def require_unread(self, relation: str, column: str | None = None) -> None:
        super().require_unread(relation, column and names.stored(column))

    def options(self, view: str) -> str:
        """A view outside the shared schemas is a company's, and must not leak the rows that it leaves out."""
        return "" if view.partition(".")[0] in SCHEMAS else " WITH (security_barrier)"

    def is_same(self, view: str, other: str) -> bool:
        """An unchanged view is not replaced, since that would need an exclusive lock."""
        texts = (f"pg_get_viewdef(CAST({self.session.literal(one)} AS regclass))" for one in (view, other))
        return bool(self.session.rows(f"SELECT {' = '.join(texts)}")[0][0])

    def grants(self, view: str, columns: Collection[str]) -> Iterator[tuple[str, str]]:
        oid = f"CAST({self.session.literal(view)} AS regclass)"
        for column, role, is_grantable in self.session.rows(
            f"SELECT name, rolname, is_grantable FROM (SELECT NULL AS name, relacl FROM pg_class WHERE oid = {oid}"
            f" UNION ALL SELECT attname, attacl FROM pg_attribute WHERE attrelid = {oid}) AS lists"
            " CROSS JOIN aclexplode(relacl) LEFT JOIN pg_roles ON oid = grantee WHERE privilege_type = 'SELECT'"
        ):
            grantee = (names.exactly(role) if role else "PUBLIC") + (" WITH GRANT OPTION" if is_grantable else "")
            if column is None or column in columns:
                yield f"SELECT ({quote(column)})" if column else "SELECT", grantee
