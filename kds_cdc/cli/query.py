import csv
import io
import json
import math
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import TYPE_CHECKING, Any

import click

from kds_cdc.cli.output import load_backends, plain, printable, table_text, warn
from kds_cdc.errors import InputError, StatementError

if TYPE_CHECKING:
    from kds_cdc.backends.warehouse import Result

_SPOOL_BYTES = 8 << 20
_PAGE_ROWS = 500
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@click.command()
@click.argument("sql")
@click.option("--tenant", metavar="GUID_OR_NAME", help="Every table holds only this tenant's rows.")
@click.option("--format", "format_", type=click.Choice(["table", "csv", "ndjson"]), default="table", show_default=True)
def query(sql: str, tenant: str | None, format_: str) -> None:
    """Run read-only SQL on each tenant database.

    The tables are in the schemas `curated`, `staging` and `history`. With several databases, their results follow
    each other, so an aggregate gives a row for each. It waits its turn while a sweep is writing.

    Your own schemas, such as dbt's, can be read too. With --tenant, a table or view must have a column `tenant_id`.

    NDJSON is exact, with times and decimals as text. In CSV, text that a spreadsheet would take for a formula gets
    a leading apostrophe.

    \b
    Example:
      kds-cdc query "SELECT tenant_id, avg(ticket_seconds)
                     FROM curated.kitchen_orders WHERE NOT is_voided GROUP BY 1"
    """
    backends = load_backends()
    tenant_id = None if tenant is None else backends.state.tenants.known([tenant])[0]
    mapped = backends.state.tenants.by_database([tenant_id] if tenant_id else None)
    databases = list(filter(backends.warehouse.exists, mapped))
    if not databases:
        warn("Nothing has reached the warehouse yet. Use `kds-cdc tenants import`, then `kds-cdc ingest`.")
    formats: dict[str, Callable[[Result], Iterator[str]]] = {"table": _table, "csv": _Csv(), "ndjson": _ndjson}
    for database in databases:
        # A slow reader of our output, such as a pager, must not keep the database from the sweeps.
        with SpooledTemporaryFile(_SPOOL_BYTES) as spool:
            try:
                with backends.warehouse.read(database, tenant_id) as session:
                    for text in formats[format_](session.query(sql)):
                        spool.write(text.encode())
            except StatementError as error:
                raise InputError(f"In database {database}: {error}") from None
            spool.seek(0)
            shutil.copyfileobj(spool, sys.stdout.buffer)
            sys.stdout.buffer.flush()


def _pages(result: Result) -> Iterator[list[Sequence[Any]]]:
    while page := list(islice(result.rows, _PAGE_ROWS)):
        yield page


def _distinct(columns: Sequence[str]) -> list[str]:
    """A join can give two columns one name, and a JSON object would keep only the second."""
    names: list[str] = []
    for name in columns:
        while name in names:
            name += "_"
        names.append(name)
    return names


def _table(result: Result) -> Iterator[str]:
    pages = _pages(result)
    yield table_text(result.columns, next(pages, []))
    for page in pages:
        yield "\n" + table_text(result.columns, page)


def _ndjson(result: Result) -> Iterator[str]:
    names, encode = _distinct(result.columns), json.JSONEncoder(default=plain).encode
    for row in result.rows:
        values = (str(value) if type(value) is float and not math.isfinite(value) else value for value in row)
        yield encode(dict(zip(names, values, strict=True))) + "\n"


class _Csv:
    """One header, however many databases answer."""

    def __init__(self) -> None:
        self._header: list[str] = []
        self._on_terminal = sys.stdout.isatty()

    def __call__(self, result: Result) -> Iterator[str]:
        names = _distinct(result.columns)
        if not self._header:
            self._header = names
            yield self._lines([names])
        if set(names) != set(self._header):
            raise InputError("The databases' columns differ. Name the columns in the query, or use --format ndjson.")
        order = [names.index(name) for name in self._header]
        for page in _pages(result):
            yield self._lines([[row[index] for index in order] for row in page])

    def _lines(self, rows: Sequence[Sequence[Any]]) -> str:
        text = io.StringIO()
        csv.writer(text).writerows(map(self._cell, row) for row in rows)
        return text.getvalue()

    def _cell(self, value: Any) -> Any:
        if not isinstance(value, str):
            return value if value is None or isinstance(value, int | float) else plain(value)
        text = "'" + value if value.startswith(_FORMULA_STARTS) else value
        return printable(text) if self._on_terminal else text
