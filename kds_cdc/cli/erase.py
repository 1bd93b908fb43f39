from collections.abc import Sequence

import click

from kds_cdc.cli.output import dry_run_option, json_option, load_backends, print_json, say, warn
from kds_cdc.cli.pipeline import run_counted

REMAINS = (
    "landing and tenant RAW, which are append-only, with any RAW under undelivered/ in the lake",
    "files in the inbox's .landed/ folder, and any that were ingested",
    "on S3, replaced export files until their grace period ends, and old versions if the bucket keeps them",
    "warehouse blocks that are freed but not yet reused, and Redshift snapshots",
)


@click.command()
@click.argument("guids", nargs=-1, metavar="[CUSTOMER_GUID]...")
@click.option("--reason", help="Why, for the audit record. Do not name the person: it is kept for ever.")
@click.option("--even-if-unknown", is_flag=True, help="Erase a customer of whom no row has been seen yet.")
@click.option("--again", is_flag=True, help="Apply every earlier erasure, after a declaration has changed.")
@dry_run_option
@json_option
def erase(
    guids: Sequence[str], reason: str | None, even_if_unknown: bool, again: bool, dry_run: bool, as_json: bool
) -> None:
    """Erase customers' personal fields, also on their orders and other rows.

    They go from load files, the warehouse and the export, and no later event or rebuild brings them back. This cannot
    be undone. Landing and tenant RAW keep the original messages. If it is interrupted or exits 1, repeat it.
    """
    from kds_cdc.operations.privacy import erase as operation

    if bool(guids) == again:
        raise click.UsageError("Give the customers' guids, or else --again.")
    backends, failures = load_backends(), dict[str, str]()
    planned = (
        operation.plan_again(backends) if again else operation.plan(backends, guids, even_if_unknown=even_if_unknown)
    )
    if not dry_run:
        _, failures = run_counted(
            backends,
            "erase",
            lambda observer: operation.erase(backends, planned, observer, reason),
            label="Rows rebuilt",
        )
    others = {entity.name: sorted(keys) for entity, keys in planned.rows.items()}
    customers, orders = others.pop("customers", []), others.pop("orders", [])
    further = "".join(f", {len(keys):,} row(s) of {name}" for name, keys in others.items())
    extent = (
        f"{len(customers):,} customer(s){further} and {len(orders):,} order(s), in {len(planned.tenants):,} tenant(s)"
    )
    if as_json:
        found = {"customers": customers, "orders": orders, "other_rows": others, "tenants": planned.tenants}
        print_json({"dry_run": dry_run, **found, "failed_tenants": failures, "remains": REMAINS})
    elif dry_run:
        say(f"Would erase the personal fields of {extent}. Nothing was changed.")
    elif not failures:
        say(f"Erased the personal fields of {extent}. The values remain in:")
        for place in REMAINS:
            say(f"  - {place}")
    labels = backends.state.tenants.labels()
    for tenant_id, error in sorted(failures.items()):
        warn(f"{labels.get(tenant_id, tenant_id)}: {error}")
    if failures:
        raise click.ClickException(
            f"{len(failures):,} tenant(s) may still hold the values. Fix the cause, and erase again."
        )
