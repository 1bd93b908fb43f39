from collections import defaultdict
from itertools import groupby
from typing import TYPE_CHECKING

import click

from kds_cdc.cli.output import json_option, load_backends, print_json, print_table, say, warn

if TYPE_CHECKING:
    from kds_cdc.catalog.batches import Batch

_SHOWN_PER_LAYER = 20


@click.command()
@click.argument("batch_id", metavar="BATCH")
@click.option("--tenant", metavar="GUID_OR_NAME", help="Only this tenant's share, with its objects.")
@click.option("--all", "exhaustive", is_flag=True, help="For a landing batch, search all later batches.")
@json_option
def lineage(batch_id: str, tenant: str | None, exhaustive: bool, as_json: bool) -> None:
    """Show the batches above and below one batch.

    BATCH is an id of any layer, from `trace`, an object's key, a row's batch column or Dagster's metadata.
    """
    from kds_cdc.catalog.batches import Layer
    from kds_cdc.operations.tracing import lineage as operation

    backends = load_backends()
    chain = operation.lineage(backends, batch_id, tenant, exhaustive=exhaustive)
    if as_json:
        print_json(chain)
        return
    shares: dict[tuple[str, str], list[Batch]] = defaultdict(list)
    for batch in (*chain.upstream, *chain.batch, *chain.downstream):
        shares[batch.layer.value, batch.id].append(batch)
    layers = [list(names) for _, names in groupby(shares, lambda name: name[0])]
    hidden = [shares.pop(name) for names in layers for name in names[_SHOWN_PER_LAYER:]]
    rows = [
        (
            ">" if name == batch_id else "",
            layer,
            name,
            ", ".join(sorted({_state(batch) for batch in own})),
            sum(batch.tenant_id is not None for batch in own) or None,
            sum(batch.rows for batch in own),
            sum(len(batch.objects) for batch in own),
            min(own, key=lambda batch: batch.first_place or 1 << 62).first_position,
            max(own, key=lambda batch: batch.last_place or -1).last_position,
        )
        for (layer, name), own in shares.items()
    ]
    print_table(["", "layer", "batch", "status", "tenants", "rows", "objects", "from", "to"], rows)
    if tenant:
        say()
        for batch in (batch for own in shares.values() for batch in own):
            for key in batch.objects:
                say((backends.landing if batch.layer is Layer.LANDING_RAW else backends.lake).url(key))
    if hidden:
        say(f"{len(hidden):,} more batches are left out. --json lists them all.")
    if not chain.complete:
        warn("Much later batches may have taken its messages too. Use --all to search them.")


def _state(batch: Batch) -> str:
    if batch.error:
        return f"{batch.status}: {batch.error}"
    facts = vars(batch)
    return facts.get("retired") or ("queued" if facts.get("queued") else batch.status.value)
