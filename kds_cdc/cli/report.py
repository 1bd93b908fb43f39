from collections.abc import Sequence
from pathlib import Path

import click

from kds_cdc.cli.output import json_option, load_backends, print_json, say


@click.command()
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), default="kds-cdc-report.html", show_default=True
)
@click.option("--days", type=click.IntRange(1, 366), default=28, show_default=True, help="Up to the newest order.")
@click.option("--tenant", "names", multiple=True, metavar="STORE_GUID", help="Only this store. May be repeated.")
@click.option("--company", metavar="COMPANY_ID", help="Only this company's stores.")
@json_option
def report(output: Path, days: int, names: Sequence[str], company: str | None, as_json: bool) -> None:
    """Write an HTML page of kitchen performance and pipeline health.

    The page is one file, and loads nothing. For some stores or a company, it leaves out the pipeline's health and so
    names no other store.
    """
    from kds_cdc.operations.report import page as operation

    backends = load_backends()
    tenant_ids = backends.state.tenants.chosen(names, company) if names or company is not None else None
    written = operation.write(backends, output, tenant_ids, days)
    if as_json:
        print_json(written)
    else:
        say(f"The report on {written.orders:,} orders at {written.stores:,} store(s) is at {written.path.as_uri()}")
