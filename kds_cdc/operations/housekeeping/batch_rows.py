"""Expires load files, and moves old batches out of the state store. Tenant RAW's stay, since a replay reads them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

from sqlalchemy import delete, exists, func, insert, or_, select, text

from kds_cdc.backends.state import tables
from kds_cdc.backends.state.batches import EXPIRED, REPLACED
from kds_cdc.backends.state.leases import Lease
from kds_cdc.backends.state.tables import archives, batches, checkpoints
from kds_cdc.model import lake
from kds_cdc.model.batches import Batch, Layer, Status, new_batch_id, now
from kds_cdc.operations import history
from kds_cdc.operations.history import Recorded
from kds_cdc.operations.housekeeping.chore import Chore
from kds_cdc.operations.turns import in_turn

PAGE = 10_000
"""Their tenants' sweeps wait for this many."""


def expire_load_files(chore: Chore) -> None:
    """They are a cache: a replay that misses one reads tenant RAW."""
    state = chore.backends.state
    due = (text(tables.HAS_LOAD_FILES), _older_than(chore.backends.settings.load_file_days), ~batches.c.queued)
    for lease, page in _pages(chore, "batches_expired", due):
        with state.transaction():
            lease.check()
            state.batches.change(page, retired=EXPIRED)
            state.garbage.add(key for batch in page for key in batch.objects)


def archive(chore: Chore) -> None:
    backends, batch, mark = chore.backends, batches.c, checkpoints.c
    state = backends.state
    due = (
        text(tables.IS_BELOW_RAW),
        _older_than(backends.settings.batch_history_days),
        ~batch.queued,
        batch.status != Status.RUNNING.value,
        or_(
            batch.layer != Layer.NORMALIZED_LOAD.value, batch.retired.is_not(None), batch.status == Status.FAILED.value
        ),
        text(f"NOT (layer = '{Layer.NORMALIZED_LOAD}' AND {tables.HAS_CUT_TEXT})"),  # `status` counts these
        ~exists().where(mark.tenant_id == batch.tenant_id, mark.layer == batch.layer, mark.batch_id == batch.id),
    )
    for lease, page in _pages(chore, "batches_archived", due):
        key = lake.archive_key(new_batch_id())
        backends.lake.put({key: history.encode_archive(page)})
        with state.transaction():
            chore.lease.check()
            lease.check()
            state.database.upsert(archives, [{"key": key, "first_id": page[0].id, "last_id": page[-1].id}])
            _replace(chore, page, _stand_ins(chore, page))


def _stand_ins(chore: Chore, page: Sequence[Recorded]) -> list[Recorded]:
    """One row for each tenant and layer spans all that was archived, so that a replay still knows it was there."""
    groups: dict[history.Link, list[Recorded]] = defaultdict(list)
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


def _replace(chore: Chore, archived: Sequence[Recorded], stand_ins: Sequence[Recorded]) -> None:
    database = chore.backends.state.database
    links = [dict(zip(("batch", "tenant"), batch.link, strict=True)) for batch in (*archived, *stand_ins)]
    database.execute(delete(batches).where(text("id = :batch AND tenant_id = :tenant")), links)
    database.execute(insert(batches), [vars(batch) for batch in stand_ins])


def _older_than(days: float) -> Any:
    """A batch's id starts with its time."""
    return batches.c.id < f"{now() - timedelta(days=days):%Y%m%dT%H%M%S%f}"


def _pages(chore: Chore, name: str, due: Sequence[Any]) -> Iterator[tuple[Lease, list[Recorded]]]:
    """The due batches, under their tenants' leases, so that no replay queues one meanwhile. None in a dry run."""
    state = chore.backends.state
    if chore.dry_run:
        chore.counts[name] += state.database.scalars(select(func.count()).select_from(batches).where(*due))[0]
        return
    oldest = select(batches.c.sequence, batches.c.tenant_id).where(*due).order_by(batches.c.id).limit(PAGE)
    while rows := state.database.rows(oldest):
        with in_turn(chore.backends, {row.tenant_id for row in rows}) as leases:
            for lease in leases:
                own = state.database.among(batches.c.sequence, (row[0] for row in rows if row.tenant_id in lease.names))
                if page := history.stored(state, own, *due):
                    chore.counts[name] += len(page)
                    yield lease, page
