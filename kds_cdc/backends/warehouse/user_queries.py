"""SQL that a user typed, for a warehouse that is a server: checked to be one query, and confined to a tenant.

Row-level security would bind neither the tables' owner nor users' own tables, so we rewrite the query instead. What
runs for a tenant is generated from the checked syntax tree, so that the server cannot read the text differently.
"""

from collections.abc import Callable, Iterable, Mapping

import sqlglot
from sqlglot import TokenType, exp
from sqlglot.errors import SqlglotError

from kds_cdc.backends.warehouse import no_tenant_column
from kds_cdc.errors import StatementError

Relations = Mapping[tuple[str, str], bool]
"""Whether each table and view, by schema and name, has the column `tenant_id`."""

_STRUCTURE = {("information_schema", "tables"), ("information_schema", "columns")}
"""These describe tables, and hold no tenant's rows."""
_CTE_PREFIX = "kds_with_"
_SOURCES = "A query for one tenant can select only from tables, subqueries, VALUES and generate_series."
_READ_ONLY = "This connection is read-only: give one SELECT statement."


class UserQuery:
    def __init__(self, sql: str, dialect: str, is_pure: Callable[[str], bool]) -> None:
        """Raises `StatementError` unless `sql` is one query without side effects.

        A read-only transaction alone would not do: COMMIT ends it, and UNLOAD or COPY TO runs inside it. `is_pure`
        judges the functions that sqlglot has no class for, any of which might end a session or read a file.
        """
        try:
            first = sqlglot.tokenize(sql, dialect)[:1]
            if not first or first[0].token_type not in (TokenType.SELECT, TokenType.WITH, TokenType.L_PAREN):
                raise StatementError(_READ_ONLY)
            trees = [tree for tree in sqlglot.parse(sql, dialect) if tree and not isinstance(tree, exp.Semicolon)]
        except (SqlglotError, RecursionError) as error:
            at = next((f" near line {e['line']}, column {e['col']}" for e in getattr(error, "errors", ())), "")
            raise StatementError(f"The query cannot be read as {dialect.title()} SQL{at}.") from None
        self._tree, self._dialect, self._is_pure = trees[0], dialect, is_pure
        writes = (exp.Into, exp.DML, exp.DDL, exp.Command, exp.Lock)
        if len(trees) > 1 or not isinstance(self._tree, exp.Query) or self._tree.find(*writes):
            raise StatementError(_READ_ONLY)
        for call in self._tree.find_all(exp.Func):
            if isinstance(call.parent, exp.Dot) and call.arg_key == "expression":
                raise _impure(call.name)
        self.require_pure(call.name.lower() for call in self._tree.find_all(exp.Anonymous))

    def require_pure(self, functions: Iterable[str]) -> None:
        for name in functions:
            if not self._is_pure(name):
                raise _impure(name)

    def field_names(self) -> set[str]:
        return {one.name.lower() for one in self._tree.find_all(exp.Column, exp.Dot)}

    def quoted_names(self) -> set[str]:
        return {name.name for name in self._tree.find_all(exp.Identifier) if name.quoted}

    def for_tenant(self, tenant_id: str, relations: Relations) -> str:
        tree = self._tree.copy()
        for source in tree.find_all(exp.From, exp.Join):
            # This also stops `FROM t AS staging, staging.kds_orders`, which sqlglot takes for an array of `t`.
            rows = source.this.this if isinstance(source.this, exp.Lateral) else source.this
            if not isinstance(rows, exp.Table | exp.Subquery | exp.Values):
                raise StatementError(_SOURCES)
        named = {cte.alias.lower() for cte in tree.find_all(exp.CTE)}
        for table in list(tree.find_all(exp.Table)):
            _confine(table, tenant_id, relations, named)
        for cte in tree.find_all(exp.CTE):
            cte.args["alias"].set("this", _cte_name(cte.alias))
        for column in tree.find_all(exp.Column):
            column.set("db", None)
        sql = tree.sql(self._dialect, comments=False)
        if any(token.token_type is TokenType.TABLE for token in sqlglot.tokenize(sql, self._dialect)):
            raise StatementError("A query for one tenant cannot use TABLE. Write SELECT * FROM instead.")
        return sql


def _impure(function: str) -> StatementError:
    return StatementError(f"The function {function} is not known to be read-only. Use a SQL client for it.")


def _confine(table: exp.Table, tenant_id: str, relations: Relations, named: set[str]) -> None:
    if isinstance(table.this, exp.GenerateSeries) and not table.db:
        return
    if not isinstance(table.this, exp.Identifier):
        raise StatementError(_SOURCES)
    lower = tuple(part.name.lower() for part in table.parts)
    if lower in _STRUCTURE:
        return
    spelled = tuple(part.name if part.args.get("quoted") else part.name.lower() for part in table.parts)
    found = next((one for one in (spelled, lower) if one in relations), None)
    own_name = (found or lower)[-1]
    alias = table.args.get("alias") or exp.TableAlias(this=exp.to_identifier(own_name, quoted=True))
    if not table.db and own_name in named:
        # CTEs are renamed, or a reference from outside its WITH could find a system table of that name.
        table.set("this", _cte_name(own_name))
        table.set("alias", alias)
    elif found:
        schema, name = found
        if not relations[schema, name]:
            raise no_tenant_column(f"{schema}.{name}")
        own = exp.column("tenant_id").eq(exp.Literal.string(tenant_id))
        # OFFSET keeps the user's conditions from running first, where a failing cast would quote another's value.
        rows = exp.select("*").from_(exp.table_(name, schema, quoted=True)).where(own).offset(0)
        table.replace(
            exp.Subquery(this=rows, alias=alias, joins=table.args.get("joins"), pivots=table.args.get("pivots"))
        )
    else:
        readable = sorted(".".join(one) for one, has_tenant in relations.items() if has_tenant)
        raise StatementError(
            f"A query for one tenant cannot read {'.'.join(lower)}."
            f" Name a table with its schema: {', '.join(readable)}."
        )


def _cte_name(name: str) -> exp.Identifier:
    return exp.to_identifier(_CTE_PREFIX + name.lower(), quoted=True)
