import shlex
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kds_cdc.cli.extract_options import extract_options
from kds_cdc.cli.output import json_option, load_backends, print_json, print_table, progress, say, warn
from kds_cdc.errors import KdsError

if TYPE_CHECKING:
    from kds_cdc.operations.proof.formats.form import CsvForm
    from kds_cdc.operations.proof.reconcile import Reconciliation, TableResult

_VALUE_CHARACTERS = 60


@click.command()
@extract_options
@click.option(
    "--tenant",
    "names",
    multiple=True,
    metavar="GUID_OR_NAME",
    help="The extracts hold only this store. May be repeated.",
)
@click.option(
    "--limit", type=click.IntRange(0), default=20, show_default=True, help="Rows to name, for each table and kind."
)
@click.option("--values", "with_values", is_flag=True, help="Show the values that differ. They may be personal.")
@json_option
def reconcile(
    folder: Path,
    taken_at: datetime | None,
    form: CsvForm,
    names: Sequence[str],
    limit: int,
    with_values: bool,
    as_json: bool,
) -> None:
    """Compare staging with extracts of the source.

    DIR has a file for each table, built in or declared, like orders.ndjson, items.csv or payments.parquet. With
    --taken-at, rows that the feed has changed since are left out. Exits 1 on drift, and 2 if it could not compare.
    """
    from kds_cdc.operations.proof import reconcile as operation

    try:
        backends = load_backends()
        tenants = backends.state.tenants.known(names) if names else None
        with progress("Rows compared") as advance:
            found = operation.reconcile(
                backends,
                folder,
                form,
                taken_at=taken_at,
                tenants=tenants,
                limit=limit,
                with_values=with_values,
                on_rows=advance,
            )
    except KdsError as error:
        warn(f"Error: {error}")
        raise SystemExit(2) from None
    if as_json:
        print_json(found)
    else:
        _print(found, backends.state.tenants.labels())
        if found.drift:
            when = taken_at.isoformat() if taken_at else "TIME"
            say("If `kds-cdc status` shows nothing behind or held, a repair mends it. To see what it would do:")
            say(f"  kds-cdc baseline {shlex.quote(str(folder))} --repair --taken-at {when} --dry-run")
    raise SystemExit(int(found.drift))


def _print(found: Reconciliation, labels: dict[str, str]) -> None:
    print_table(
        ["table", "in extract", "equal", "missing", "extra", "differing", "changed since"],
        (
            (name, one.rows, one.equal, one.missing.count, one.extra.count, one.differing.count, one.changed_since)
            for name, one in found.tables.items()
        ),
    )
    for name, table in found.tables.items():
        if named := list(_named(table, labels)):
            say()
            print_table(["drift", "key", "tenant", "columns"], named, name)
        if left := table.missing.count + table.extra.count + table.differing.count - len(named):
            say(f"{name}: {left:,} more. Raise --limit to name them.")
        if table.differing_columns:
            say(f"{name} differs in " + ", ".join(f"{one} ({n:,})" for one, n in table.differing_columns.items()))
        if table.tenants_not_in_extract:
            say(
                f"{table.file} has no row of {table.tenants_not_in_extract:,} store(s). If it is partial, use --tenant."
            )
        if table.columns_not_in_extract:
            say(f"Not compared, since {table.file} lacks them: {', '.join(table.columns_not_in_extract)}")
    say()
    if found.not_compared:
        say(f"Not compared, for want of an extract: {', '.join(found.not_compared)}")
    say("Staging has drifted from the extracts." if found.drift else "No drift.")


def _named(table: TableResult, labels: dict[str, str]) -> Iterator[tuple[str, str, str | None, str]]:
    for kind, rows in {"missing": table.missing, "extra": table.extra, "differing": table.differing}.items():
        for row in rows.named:
            columns = map(_cell, row["values"]) if "values" in row else row.get("columns", ())
            tenant_id = row.get("tenant_id")
            yield kind, row["guid"], labels.get(tenant_id or "", tenant_id), ", ".join(columns)


def _cell(cell: dict[str, Any]) -> str:
    source, staging = (
        "NULL" if one is None else repr(one[:_VALUE_CHARACTERS]) for one in (cell["source"], cell["staging"])
    )
    return f"{cell['column']}: source {source}, staging {staging}"
