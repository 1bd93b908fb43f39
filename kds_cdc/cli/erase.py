from collections.abc import Sequence

import click

from kds_cdc.cli.output import dry_run_option, json_option, load_backends, print_json, say, warn
from kds_cdc.cli.pipeline import run_counted

REMAINS = (
    "landing and tenant RAW, which are append-only",
    "files in the inbox's .landed/ folder, and any that were ingested",
    "on S3, replaced export files until their grace period ends, and old versions if the bucket keeps them",
    "warehouse blocks that are freed but not yet reused, and Redshift snapshots",
)


@click.command()
@click.argument("guids", nargs=-1, required=True, metavar="CUSTOMER_GUID...")
@click.option("--reason", help="Why, for the audit record. Do not name the person: it is kept for ever.")
@click.option("--even-if-unknown", is_flag=True, help="Erase a customer of whom no row has been seen yet.")
@dry_run_option
@json_option
def erase(guids: Sequence[str], reason: str | None, even_if_unknown: bool, dry_run: bool, as_json: bool) -> None:
    """Erase customers' personal fields, on their orders too.

    They go from load files, the warehouse and the export, and no later event or rebuild brings them back. This cannot
    be undone. Landing and tenant RAW keep the original messages. If it is interrupted or exits 1, repeat it.
    """
    from kds_cdc.operations.privacy import erase as operation

    backends = load_backends()
    planned, failures = operation.plan(backends, guids, even_if_unknown=even_if_unknown), dict[str, str]()
    if not dry_run:
        _, failures = run_counted(
            backends,
            "erase",
            lambda observer: operation.erase(backends, planned, observer, reason),
            label="Rows rebuilt",
        )
    customers, orders, tenants = map(len, (planned.customers, planned.orders, planned.tenants))
    extent = f"{customers:,} customer(s) and {orders:,} order(s), in {tenants:,} tenant(s)"
    if as_json:
        found = {"customers": planned.customers, "orders": planned.orders, "tenants": planned.tenants}
        print_json({"dry_run": dry_run, **found, "failed_tenants": failures, "remains": REMAINS})
    elif dry_run:
        say(f"Would erase the personal fields of {extent}. Nothing was changed.")
    elif not failures:
        say(f"Erased the personal fields of {extent}. The values remain in:")
        for place in REMAINS:
            say(f"  - {place}")
    for tenant_id, error in sorted(failures.items()):
        warn(f"{tenant_id}: {error}")
    if failures:
        raise click.ClickException(
            f"{len(failures):,} tenant(s) may still hold the values. Fix the cause, and erase again."
        )
