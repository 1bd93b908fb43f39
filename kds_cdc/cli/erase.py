import sys
from collections.abc import Sequence

import click

from kds_cdc.cli.deletions import report_deletion
from kds_cdc.cli.output import (
    dry_run_option,
    json_option,
    load_backends,
    progress,
    reason_option,
    warn,
)
from kds_cdc.cli.pipeline import run_counted
from kds_cdc.errors import InputError

_MAX_INPUT_BYTES = 1 << 20


@click.command()
@click.argument("guids", nargs=-1, metavar="[CUSTOMER_GUID]...")
@click.option(
    "--contacts", is_flag=True, help="Read phone numbers and e-mail addresses from standard input, one a line."
)
@reason_option("Why, for the audit record. Do not name the person: it is kept for ever.")
@click.option("--even-if-unknown", is_flag=True, help="Erase a customer of whom no row has been seen yet.")
@click.option("--again", is_flag=True, help="Apply every earlier erasure, after a declaration has changed.")
@dry_run_option
@json_option
def erase(
    guids: Sequence[str],
    contacts: bool,
    reason: str | None,
    even_if_unknown: bool,
    again: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Erase people's personal values from everything stored.

    Name customers by guid. With --contacts it also finds people by phone or e-mail, orders without a customer
    included, and stores neither. No later event or rebuild brings the values back. This cannot be undone. If it is
    interrupted or exits 1, housekeeping finishes it.
    """
    from kds_cdc.operations.privacy import erase as operation

    if bool(guids or contacts) == again:
        raise click.UsageError("Give the customers' guids or --contacts, or else --again.")
    given = _read_contacts(reason) if contacts else []
    backends, failures = load_backends(), dict[str, str]()
    with progress("Searching"):
        found = (
            operation.plan_again(backends)
            if again
            else operation.plan(backends, guids, given, even_if_unknown=even_if_unknown)
        )
    if not dry_run:
        _, failures = run_counted(
            backends, "erase", lambda observer: operation.erase(backends, found, observer, reason), label="Rows rebuilt"
        )
    others = {entity.name: sorted(keys) for entity, keys in found.rows.items()}
    customers, orders = others.pop("customers", []), others.pop("orders", [])
    tenants = sorted(found.stores & backends.state.tenants.all().keys())
    further = "".join(f", {len(keys):,} row(s) of {name}" for name, keys in others.items())
    extent = f"{len(customers):,} customer(s){further} and {len(orders):,} order(s), in {len(tenants):,} tenant(s)"
    rows = {"customers": customers, "orders": orders, "other_rows": others, "tenants": tenants}
    summary = f"{'Would erase' if dry_run else 'Erased'} the personal values of {extent}."
    report_deletion(backends, summary, rows, failures, dry_run=dry_run, as_json=as_json)


def _read_contacts(reason: str | None) -> list[str]:
    import charset_normalizer

    from kds_cdc.operations.privacy import contacts

    stdin = sys.stdin.buffer
    if stdin.isatty():
        warn("Type one phone number or e-mail address a line, and end with Ctrl-D.")
    if len(data := stdin.read(_MAX_INPUT_BYTES + 1)) > _MAX_INPUT_BYTES:
        raise InputError("Standard input is over 1 MiB. Give one phone number or e-mail address a line.")
    text = charset_normalizer.from_bytes(data, cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"]).best()
    given = contacts.read(str(text or ""))
    if contacts.Contacts(given).is_in(reason or ""):
        raise InputError("The reason is kept for ever, so it must not hold the phone number or e-mail address.")
    return given
