"""Expires load files, and moves old batches out of the state store. Tenant RAW's stay, since a replay reads them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta

from kds_cdc.backends.state.batch_history import Due, Link, Recorded
from kds_cdc.backends.state.batches import EXPIRED, REPLACED
from kds_cdc.backends.state.leases import Lease
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import Batch, Status, new_batch_id, now
from kds_cdc.operations.common import history
from kds_cdc.operations.common.turns import in_turn
from kds_cdc.operations.housekeeping.chore import Chore

PAGE = 10_000
"""Their tenants' sweeps wait for this many."""


def expire_load_files(chore: Chore) -> None:
    """They are a cache: a replay that misses one reads tenant RAW."""
    state = chore.backends.state
    due = Due("expire", now() - timedelta(days=chore.backends.settings.load_file_days))
    for lease, page in _pages(chore, "batches_expired", due):
        with state.transaction():
            lease.check()
            state.batches.change(page, retired=EXPIRED)
            state.garbage.add(key for batch in page for key in batch.objects)


def archive(chore: Chore) -> None:
    backends, state = chore.backends, chore.backends.state
    due = Due("archive", now() - timedelta(days=backends.settings.batch_history_days))
    for lease, page in _pages(chore, "batches_archived", due):
        key = lake.archive_key(new_batch_id())
        backends.lake.put({key: history.encode_archive(page)})
        with state.transaction():
            chore.lease.check()
            lease.check()
            state.history.archive(key, page, _stand_ins(chore, page))


def _stand_ins(chore: Chore, page: Sequence[Recorded]) -> list[Recorded]:
    """One row for each tenant and layer spans all that was archived, so that a replay still knows it was there."""
    groups: dict[Link, list[Recorded]] = defaultdict(list)
    for batch in page:
        if batch.status is Status.SUCCEEDED and batch.retired != REPLACED and batch.layer.below:
            groups[f"archived-{batch.layer}", batch.link[1]].append(batch)
    earlier = {batch.link: batch for batch in history.linked(chore.backends, groups)}
    stand_ins = []
    for link, own in groups.items():
        spanned = [*own, earlier[link]] if link in earlier else own
        stand_in = Recorded(**vars(Batch.following(spanned, link[0], own[0].layer)))
        stand_in.status, stand_in.upstream_ids, stand_in.retired = Status.SUCCEEDED, [], own[0].retired
        stand_in.started_at = stand_in.finished_at = max(batch.started_at for batch in spanned)
        stand_in.objects = next((batch.objects for batch in spanned if batch.objects), {})
        stand_in.queued = stand_in.rebuild = spanned[-1].queued  # a replay may have queued the earlier one
        stand_ins.append(stand_in)
    return stand_ins


def _pages(chore: Chore, name: str, due: Due) -> Iterator[tuple[Lease, list[Recorded]]]:
    """The due batches, under their tenants' leases, so that no replay queues one meanwhile. None in a dry run."""
    state = chore.backends.state
    if chore.dry_run:
        chore.counts[name] += state.history.count_due(due)
        return
    while oldest := state.history.oldest_due(due, PAGE):
        with in_turn(chore.backends, set(oldest.values())) as leases:
            for lease in leases:
                own = [sequence for sequence, tenant_id in oldest.items() if tenant_id in lease.names]
                if page := state.history.still_due(due, own):
                    chore.counts[name] += len(page)
                    yield lease, page
