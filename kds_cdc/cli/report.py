from collections.abc import Sequence
from pathlib import Path

import click

from kds_cdc.cli.output import json_option, load_backends, print_json, say


@click.command()
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), default="kds-cdc-report.html", show_default=True
)
@click.option("--days", type=click.IntRange(1, 366), default=28, show_default=True, help="Up to the newest order.")
@click.option("--tenant", "names", multiple=True, metavar="STORE", help="Only this store, by id or name. Repeatable.")
@click.option("--company", metavar="COMPANY_ID", help="Only this company's stores.")
@click.option("--region", metavar="REGION", help="Only the stores that the tenant sheet puts in this region.")
@json_option
def report(
    output: Path, days: int, names: Sequence[str], company: str | None, region: str | None, as_json: bool
) -> None:
    """Write an HTML page of kitchen performance and pipeline health.

    It opens with what most needs attention, and has a view of each store. The page is one file, and loads nothing.
    For some stores, a company or a region, it leaves out the pipeline's health and so names no other store.
    """
    from kds_cdc.operations.report import page as operation
    from kds_cdc.operations.report.scope import choose

    backends = load_backends()
    written = operation.write(backends, output, choose(backends.state, names, company, region), days)
    if as_json:
        print_json(written)
    else:
        say(f"The report on {written.orders:,} orders at {written.stores:,} store(s) is at {written.path.as_uri()}")
