"""The chain of batches above and below one batch."""

from collections.abc import Sequence
from dataclasses import dataclass

from kds_cdc.backends import Backends
from kds_cdc.backends.state.batch_history import Recorded
from kds_cdc.catalog.batches import Batch, Layer
from kds_cdc.errors import InputError
from kds_cdc.operations.common import history

BATCHES_SEARCHED = 500_000
"""No index leads from a landing batch to the passes that released or replayed its messages."""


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
    if is_id and (landed := state.landing.get([batch_id])):
        raw, complete = state.history.promotions(batch_id, tenant_id, None if exhaustive else BATCHES_SEARCHED)
        return Lineage([], landed, raw + history.downstream(backends, raw), complete)
    start = [one for one in history.named(backends, batch_id) if tenant_id in (None, one.tenant_id)] if is_id else []
    if not start:
        whose = f" of tenant {tenant_id}" if tenant_id else ""
        raise InputError(f"There is no batch {batch_id[:80]!r}{whose}. `kds-cdc trace KEY` names a row's batches.")
    return Lineage(_upstream(backends, start), start, history.downstream(backends, start), True)


def _upstream(backends: Backends, level: Sequence[Recorded]) -> list[Batch]:
    if not level:
        return []
    if level[0].layer is Layer.TENANT_RAW:
        return backends.state.landing.get({landing_id for batch in level for landing_id in batch.upstream_ids})
    above = history.linked(backends, ((one, batch.link[1]) for batch in level for one in batch.upstream_ids))
    return [*_upstream(backends, above), *above]
