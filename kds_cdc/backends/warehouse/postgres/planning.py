"""Steers PostgreSQL's planner to plans whose cost follows the batch, and not the size of the tables.

The planner needs fresh statistics, which autovacuum gathers only some time after a commit, and never for a temporary
table. And in a join by tenant and key it must not see the tenant: it would take the two conditions for independent, and
expect one row where there are thousands.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

from kds_cdc.backends.warehouse import Table, quote
from kds_cdc.backends.warehouse.postgres.connection import Connection

_MANY_ROWS = 1_000
"""With fewer rows, even a nested loop over all pairs takes only a fraction of a second."""
_FILLS = re.compile(r"\s*(?:CREATE TEMP TABLE (\w+) AS|INSERT INTO ([\w.]+))")
_KEY = r"(?:_key|_guid|_position)"
_PLANNED_BY = rf"{_KEY}$|^(tenant_id|entity|dt|_op|_current|_retracted)$"
"""The columns that our statements join and filter by."""
_SAME_TENANT = rf"[\w.]+\.tenant_id = [\w.]+\.tenant_id(?=\s+AND [\w.]+{_KEY} = )"
_JOINS_BY_KEY = re.compile(rf"\s*(CREATE TEMP TABLE|INSERT|DELETE)\b.*{_SAME_TENANT}", re.DOTALL)
_AMONG_TENANTS = r"(?:[\w.]+\.)?tenant_id IN \('[\w.,' -]*'\)"
_TENANT_CONDITIONS = re.compile(rf"""'[^']*'|"[^"]*"|(?<![\w.])({_SAME_TENANT}|{_AMONG_TENANTS})""")


class Planner:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._has_many_rows = connection, False

    def run(self, sql: str) -> None:
        run, filled = self._connection.run, _FILLS.match(sql)
        if joins_by_key := _JOINS_BY_KEY.match(sql):
            sql = _TENANT_CONDITIONS.sub(_hidden, sql)
        if joins_by_key and self._has_many_rows and self._compares_all_pairs(sql):
            rows = run(f"SET enable_nestloop = off; {sql}").rowcount
            run("RESET enable_nestloop")
        else:
            rows = run(sql).rowcount
        if filled:
            self.note_added(filled[1] or filled[2], rows)

    def add_indexes(self, table: Table) -> None:
        """Also sets `n_distinct`: ANALYZE finds far too few keys in a large table, and overestimates each look-up."""
        for index in table.indexes:
            self._connection.run(f"CREATE INDEX ON {table.name} {index}")
            if key := re.match(rf"\((\w*{_KEY})\)", index):
                self._connection.run(f"ALTER TABLE {table.name} ALTER {key[1]} SET (n_distinct = -0.5)")

    def note_added(self, table: str, rows: int) -> None:
        """Analyze a temporary table, or a table that has grown by half. ANALYZE reads a sample of fixed size."""
        run, oid = self._connection.run, f"CAST('{table}' AS regclass)"
        self._has_many_rows |= rows >= _MANY_ROWS
        if "." not in table:
            found = run(f"SELECT attname FROM pg_attribute WHERE attrelid = {oid} AND attname ~ '{_PLANNED_BY}'")
            if columns := ", ".join(quote(name) for (name,) in found):
                run(f"ANALYZE {table} ({columns})")
        elif rows and run(f"SELECT FROM pg_class WHERE oid = {oid} AND {rows} >= reltuples / 2").rowcount:
            run(f"ANALYZE (SKIP_LOCKED) {table}")

    def _compares_all_pairs(self, sql: str) -> bool:
        """Whether the plan joins keys by a nested loop over all pairs. Scanning whole tables is then far cheaper."""
        [(explained,)] = self._connection.run(f"EXPLAIN (FORMAT JSON) {sql}")
        return any(
            node["Node Type"] == "Nested Loop"
            and re.search(rf"{_KEY}\)*(::text)? = ", node.get("Join Filter", ""))
            and not _is_cheap(node["Plans"][-1])
            for node in _nodes(json.loads(explained)[0]["Plan"])
        )


def _hidden(found: re.Match[str]) -> str:
    """The same condition, in a form that the planner expects nearly every row to meet."""
    return f"NULLIF({found[1]}, FALSE) IS NOT NULL" if found[1] else found[0]


def _is_cheap(inner: dict[str, Any]) -> bool:
    """Whether a loop's inner side looks a key up, or reads only tables of a page or so."""
    scans = [node for node in _nodes(inner) if "Plans" not in node]
    return any(re.search(_KEY, scan.get("Index Cond", "")) for scan in scans) or all(
        scan["Node Type"] == "Seq Scan" and scan["Total Cost"] < 3 for scan in scans
    )


def _nodes(plan: dict[str, Any]) -> Iterator[dict[str, Any]]:
    yield plan
    for child in plan.get("Plans", ()):
        yield from _nodes(child)
