from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from kds_cdc.cli.output import json_option, load_backends, print_json, print_table, printable, say, warn

if TYPE_CHECKING:
    from kds_cdc.operations.tracing.trace import Trace


@click.command()
@click.argument("key")
@click.option("--table", help="The source table, if several have this key.")
@click.option("--contents", is_flag=True, help="Also print the messages and the staged row. They may be personal.")
@click.option("--all", "exhaustive", is_flag=True, help="Search the whole history, and list every message.")
@json_option
def trace(key: str, table: str | None, contents: bool, exhaustive: bool, as_json: bool) -> None:
    """Follow one row to the export, or say why it is missing.

    KEY is the row's guid or other key, in any letter case. Join the parts of a composite key with commas.
    """
    from kds_cdc.operations.tracing import trace as operation

    backends = load_backends()
    if table is not None and table.lower() not in backends.catalog.entities:
        advice = f"choose from {', '.join(backends.catalog.entities)}. `kds-cdc tables` shows how to declare another."
        raise click.BadParameter(advice, param_hint="--table")
    found = operation.trace(backends, key, table, contents=contents, exhaustive=exhaustive)
    if as_json:
        print_json(found)
        return
    click.secho(printable(f"{found.table or 'row'} {found.guid}: {found.verdict}"), bold=True)
    for line in (found.why, *found.notes, *([f"Next: {found.next_command}"] if found.next_command else [])):
        say(f"  {line}")
    _print_messages(found)
    _print_copies(found, backends.state.tenants.labels())
    if not found.complete:
        warn("There may be more messages. " + ("A ledger file is missing." if exhaustive else "Use --all to see them."))


def _print_messages(found: Trace) -> None:
    if not found.messages:
        return
    rows = [
        (one.message, one.op, one.position, one.outcome, one.cause, one.tenant_id, one.message_id or one.source)
        for one in found.messages
    ]
    say()
    print_table(["message", "op", "position", "outcome", "cause", "tenant", "from"], rows, "Messages, as they landed")
    chains = {
        (step.layer, step.batch_id, step.retired, url): None
        for one in found.messages
        for step in one.steps
        for url in step.objects or [""]
    }
    layers = list(dict.fromkeys(layer for layer, *_ in chains))
    say()
    steps = sorted(chains, key=lambda step: layers.index(step[0]))
    print_table(["layer", "batch", "retired", "object"], steps, "Their batches")
    for one in found.messages:
        if one.body is not None:
            say()
            say(f"{one.message}: {one.body}")


def _print_copies(found: Trace, labels: Mapping[str, str]) -> None:
    staged, curated, exported = found.now.staging, found.now.curated, found.now.export
    if not (staged and found.tenant):
        return
    rows = [(staged.table, staged.batch_id, f"{staged.op} at {staged.position}" if staged.position else staged.op)]
    if curated:
        rows.append((curated.table, curated.batch_id, "is_deleted" if curated.is_deleted else "live"))
    if exported:
        rows.append(("export", exported.batch_id, exported.url))
    say()
    tenant = found.tenant
    print_table(
        ["in", "batch", "as"], rows, f"Now, for {labels[tenant.tenant_id]} of {tenant.company_id} in {tenant.database}"
    )
    if staged.row:
        say()
        print_table(["column", "value"], staged.row.items())
