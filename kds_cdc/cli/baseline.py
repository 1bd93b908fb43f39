from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kds_cdc.cli.extract_options import extract_options
from kds_cdc.cli.output import (
    dry_run_option,
    json_option,
    load_backends,
    print_json,
    print_table,
    reason_option,
    say,
    warn,
)
from kds_cdc.cli.pipeline import report, run_counted

if TYPE_CHECKING:
    from kds_cdc.operations.proof.baseline import Plan
    from kds_cdc.operations.proof.formats.form import CsvForm


@click.command()
@extract_options
@click.option("--repair", is_flag=True, help="After a gap in the feed: also correct and delete rows. Needs --taken-at.")
@click.option(
    "--max-deleted-percent",
    type=click.FloatRange(0, 100),
    default=10,
    show_default=True,
    help="A repair that would delete more of one store's rows is refused.",
)
@reason_option()
@dry_run_option
@json_option
def baseline(
    folder: Path,
    taken_at: datetime | None,
    form: CsvForm,
    repair: bool,
    max_deleted_percent: float,
    reason: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Load extracts of the source as history.

    DIR is as for `reconcile`. Any event from the feed overrides these rows, whichever comes first. Every file is
    checked before anything is loaded, and repeating the command is harmless.

    With --repair, rows that the feed last changed before the extracts are made equal to them, and marked as deleted
    if the extracts lack them. Stores that an extract does not cover are left alone.
    """
    from kds_cdc.operations.proof import baseline as operation

    backends = load_backends()
    with operation.plan(
        backends, folder, form, taken_at=taken_at, repairing=repair, max_deleted_percent=max_deleted_percent
    ) as planned:
        if not as_json:
            _print(planned, with_types=dry_run)
        if dry_run:
            if as_json:
                print_json({"dry_run": True, "tables": planned.tables})
            else:
                say("Nothing was changed.")
            return
        rows, failures = run_counted(
            backends,
            "baseline",
            lambda observer: operation.apply(backends, planned, observer, reason),
            label="Rows written",
        )
    report(backends, rows, failures, as_json=as_json, result={"dry_run": False, "tables": planned.tables})


def _print(planned: Plan, *, with_types: bool) -> None:
    from kds_cdc.operations.proof.baseline import TableRepair

    rows = {name: [one.file, f"{one.taken_at:%F %T}", one.rows] for name, one in planned.tables.items()}
    repairs = {name: one for name, one in planned.tables.items() if isinstance(one, TableRepair)}
    for name, one in repairs.items():
        rows[name] += [one.added, one.corrected, one.deleted, one.changed_since]
    compared = ["to add", "to correct", "to delete", "changed since"] if repairs else []
    print_table(["file", "taken at (UTC)", "rows", *compared], rows.values())
    if not repairs:
        say("Rows that the feed has sent keep the feed's version. To correct those, use --repair.")
    for one in repairs.values():
        if one.tenants_not_in_extract:
            warn(f"{one.file} has no row of {len(one.tenants_not_in_extract):,} store(s), which are left alone.")
    for name, table in planned.tables.items() if with_types else ():
        say(f"{name}: " + ", ".join(f"{column} {type_}" for column, type_ in table.column_types.items()))
    say()
