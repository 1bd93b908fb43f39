"""Expires load files, and moves old batches out of the state store. A row for each day of tenant RAW stays."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import timedelta
from functools import partial
from secrets import token_hex

from kds_cdc.backends.state.batch_history import Due, Link, Recorded
from kds_cdc.backends.state.batches import EXPIRED, REPLACED
from kds_cdc.backends.state.leases import Lease
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import Batch, Status, new_batch_id, now
from kds_cdc.operations.common import history
from kds_cdc.operations.common.leases import in_turn
from kds_cdc.operations.housekeeping.context import TaskContext, days_ago
from kds_cdc.support import stored_files
from kds_cdc.support.batching import within

PAGE = 10_000
"""How many batches are handled at a time. Their tenants' sweeps wait meanwhile."""


def expire_load_files(context: TaskContext) -> None:
    """Load files are only a cache: a replay that misses one reads tenant RAW."""
    state, settings = context.backends.state, context.backends.settings
    days = settings.load_file_days if settings.raw_days is None else min(settings.load_file_days, settings.raw_days)
    due = Due("expire", now() - timedelta(days=days))

    def expire(lease: Lease, page: list[Recorded]) -> None:
        with state.transaction():
            lease.check()
            state.batches.change(page, retired=EXPIRED)
            state.garbage.add(key for batch in page for key in batch.objects)

    _for_each_page(context, "batches_expired", due, expire)


def archive(context: TaskContext) -> None:
    before = days_ago(context.backends.settings.batch_history_days)
    for due in (Due("archive", before), Due("join", before)):
        _for_each_page(context, "batches_archived", due, partial(_archive, context, due))


def _archive(context: TaskContext, due: Due, lease: Lease, page: list[Recorded]) -> None:
    state, key = context.backends.state, lake.archive_key(new_batch_id())
    context.backends.lake.put({key: history.encode_archive(page)})
    replacements = _days_of_raw(context, page) if due.action == "join" else _stand_ins(context, page)
    with state.transaction():
        context.lease.check()
        lease.check()
        # A replay from landing retires batches without their tenants' leases.
        if state.history.still_due(due, [batch.sequence for batch in page]) == page:
            state.history.archive(key, page, replacements)


def _days_of_raw(context: TaskContext, page: Sequence[Recorded]) -> list[Recorded]:
    """For each tenant, a batch that stands for its RAW batches of one day. Its only object lists their files."""
    backends, by_tenant = context.backends, defaultdict(list)
    for batch in page:
        if batch.status is Status.SUCCEEDED and not batch.retired:
            by_tenant[batch.link[1]].append(batch)
    tenants, days, lists = backends.state.tenants.all(), [], {}
    for tenant_id, own in by_tenant.items():
        for group in within(own, backends.settings.batch_bytes // 2, lambda batch: batch.bytes):
            day = _spanning(group, f"{group[-1].id}-day-{token_hex(3)}")
            key = lake.file_list_key(tenants[tenant_id], day.id)
            lists[key] = stored_files.encode_list(group)
            for batch in group:
                day.add(batch.counts, batch.rows, batch.bytes)
            day.objects = {key: len(lists[key])}
            day.sequence, day.is_day, day.rebuild = max(batch.sequence for batch in group), True, False
            days.append(day)
    backends.lake.put(lists)
    return days


def _stand_ins(context: TaskContext, page: Sequence[Recorded]) -> list[Recorded]:
    """For each tenant and layer, one batch that spans all the archived ones, so that a replay knows they existed."""
    groups: dict[Link, list[Recorded]] = defaultdict(list)
    for batch in page:
        if batch.status is Status.SUCCEEDED and batch.retired != REPLACED and batch.layer.below:
            groups[f"archived-{batch.layer}", batch.link[1]].append(batch)
    earlier = {batch.link: batch for batch in history.linked(context.backends, groups)}
    stand_ins = []
    for link, own in groups.items():
        spanned = [*own, earlier[link]] if link in earlier else own
        stand_in = _spanning(spanned, link[0])
        stand_in.retired, stand_in.sequence = own[0].retired, spanned[-1].sequence
        stand_in.objects = next((batch.objects for batch in spanned if batch.objects), {})
        stand_in.queued = stand_in.rebuild = spanned[-1].queued  # a replay may have queued the earlier one
        stand_ins.append(stand_in)
    return stand_ins


def _spanning(batches: Sequence[Recorded], batch_id: str) -> Recorded:
    """A succeeded batch that covers the times and coordinates of these batches of one tenant and layer."""
    spanning = Recorded(**vars(Batch.following(batches, batch_id, batches[0].layer)))
    spanning.status, spanning.upstream_ids = Status.SUCCEEDED, []
    spanning.started_at = spanning.finished_at = max(batch.started_at for batch in batches)
    return spanning


def _for_each_page(context: TaskContext, name: str, due: Due, act: Callable[[Lease, list[Recorded]], None]) -> None:
    """Act on the due batches under their tenants' leases, so that no replay queues one. A dry run only counts them."""
    state = context.backends.state
    if context.dry_run:
        context.counts[name] += state.history.count_due(due)
        return
    choose = state.history.oldest_due_day if due.action == "join" else state.history.oldest_due
    while oldest := choose(due, PAGE):
        with in_turn(context.backends, set(oldest.values())) as leases:
            for lease in leases:
                own = [sequence for sequence, tenant_id in oldest.items() if tenant_id in lease.names]
                if page := state.history.still_due(due, own):
                    context.counts[name] += len(page)
                    act(lease, page)
