"""The chain of batches above and below one batch."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.state.batch_history import Recorded
from kds_cdc.catalog.batches import Batch, Layer
from kds_cdc.errors import InputError
from kds_cdc.layers.landing_raw import landing
from kds_cdc.operations.common import history

BATCHES_SEARCHED = 500_000
"""How many later batches are searched for passes that released or replayed a landing batch. No index has that."""


@dataclass(frozen=True)
class Lineage:
    """Each list is in the order of the layers, with an entry for each tenant's share."""

    upstream: Sequence[Batch]
    batch: Sequence[Batch]
    downstream: Sequence[Batch]
    complete: bool
    """False if much later passes over a landing batch may have been missed."""


def lineage(backends: Backends, batch_id: str, tenant_id: str | None = None, *, exhaustive: bool = False) -> Lineage:
    state = backends.state
    tenant_id = tenant_id and state.tenants.known([tenant_id])[0]
    is_id = batch_id.isascii() and batch_id.isprintable()
    if is_id and (landed := _landing_batches(backends, {batch_id})):
        raw, complete = list[Recorded](), True
        if first := state.landing.get([batch_id])[0].promoted_by:
            raw, complete = state.history.promotions(
                batch_id, first, tenant_id, None if exhaustive else BATCHES_SEARCHED
            )
            raw = history.archived_promotions(backends, batch_id, first, tenant_id, exhaustive=exhaustive) + raw
        return Lineage([], landed, raw + history.downstream(backends, raw), complete)
    start = [one for one in history.named(backends, batch_id) if tenant_id in (None, one.tenant_id)] if is_id else []
    if not start:
        whose = f" of tenant {tenant_id}" if tenant_id else ""
        raise InputError(f"There is no batch {batch_id[:80]!r}{whose}. `kds-cdc trace KEY` names a row's batches.")
    return Lineage(_upstream(backends, start), start, history.downstream(backends, start), True)


def _landing_batches(backends: Backends, ids: set[str]) -> list[Batch]:
    """The landing batches with these ids. One that compaction has joined with others is described from its messages."""
    found: list[Batch] = []
    for one in backends.state.landing.get(ids):
        if one.id == one.last_id:
            found.append(one)
            continue
        messages = landing.scan(backends, [one.id], skip_missing=True).filter(pl.col("landing_id").is_in(list(ids)))
        found += (
            landing.describe(own, one.key, one.objects[one.key])
            for own in messages.collect().partition_by("landing_id")
        )
    return found


def _upstream(backends: Backends, level: Sequence[Recorded]) -> list[Batch]:
    if not level:
        return []
    if level[0].layer is Layer.TENANT_RAW:
        return _landing_batches(backends, {landing_id for batch in level for landing_id in batch.upstream_ids})
    above = history.linked(backends, ((one, batch.link[1]) for batch in level for one in batch.upstream_ids))
    return [*_upstream(backends, above), *above]
