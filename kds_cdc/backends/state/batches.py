"""Each layer's batches and their links. A succeeded batch is queued until the next layer takes it."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import fields
from datetime import datetime
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, bindparam, case, delete, func, insert, literal_column, select, update

from kds_cdc.backends.state.checkpoints import Checkpoints
from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.tables import batches, checkpoints
from kds_cdc.catalog.batches import Batch, Layer, Status, new_batch_id, now
from kds_cdc.errors import ConflictError

REPLACED = "replaced"
EXPIRED = "expired"
"""Why a batch is `retired`: a replay has written its rows again, or housekeeping has deleted its files."""
BATCH_OVERHEAD = 5_000
"""Roughly the bytes that a `Batch` takes in memory."""

# Spelled as in the partial indexes, or SQLite would not use them.
IS_QUEUED: ColumnElement[bool] = literal_column("queued")
IS_RUNNING = batches.c.status == literal_column(f"'{Status.RUNNING}'")
# Without the layers, SQLite groups by reading every batch there has been, in the order of tenants.
_IS_QUEUED_ANYWHERE = (IS_QUEUED, batches.c.layer.in_(list(Layer)))
_IS_BATCH = (batches.c.id == bindparam("_id"), batches.c.tenant_id == bindparam("_tenant_id"))
_COLUMNS = [batches.c[field.name] for field in fields(Batch)]


class Queued(NamedTuple):
    tenant_id: str
    layer: str
    """The layer that made the batches. The next layer has yet to take them."""
    rows: int
    landed_at: datetime
    finished_at: datetime


class QueuedSize(NamedTuple):
    rows: int
    bytes: int
    """Includes what the batches themselves take in memory."""
    raw_bytes: int
    """Of tenant RAW alone, which is still to be decoded."""


class Batches:
    def __init__(self, database: Database) -> None:
        self._database, self._checkpoints = database, Checkpoints(database)

    def start(self, started: Sequence[Batch]) -> None:
        self._database.execute(insert(batches), [vars(batch) | {"queued": False} for batch in started])

    def finish(self, finished: Sequence[Batch]) -> None:
        """Mark batches of one id and layer as succeeded, queue them, and dequeue what they took."""
        if not finished:
            return
        database, layer, moment = self._database, finished[0].layer, now()
        done = {"status": Status.SUCCEEDED, "finished_at": moment}
        with database.transaction():
            tenant_ids = database.among(batches.c.tenant_id, (batch.tenant_id for batch in finished))
            running = delete(batches).where(batches.c.id == finished[0].id, tenant_ids, IS_RUNNING)
            if database.execute(running) != len(finished):
                raise ConflictError("Another worker has given this batch up as abandoned.")
            queued = {"queued": bool(layer.below), "unreported": True}
            database.execute(insert(batches), [vars(batch) | done | queued for batch in finished])
            if layer.upstream is not Layer.LANDING_RAW:
                self._dequeue(finished)
            self._checkpoints.advance(finished, moment)
        for batch in finished:
            vars(batch).update(done)

    def queue_empty(self, layer: Layer, among: Collection[str] | None = None) -> None:
        """Give the next layer a reason to visit each tenant that has been through this one. It needs no lease."""
        moment, batch_id = now(), new_batch_id()
        tenant_ids = [one for one in self._checkpoints.tenant_ids(layer) if among is None or one in among]
        empty = (Batch(batch_id, layer, tenant_id, Status.SUCCEEDED, finished_at=moment) for tenant_id in tenant_ids)
        self._database.execute(insert(batches), [vars(batch) | {"queued": True} for batch in empty])

    def queue_kept(self, layer: Layer, tenant_ids: Collection[str] | None = None) -> None:
        """Have the next layer take all of this one's batches again, without dropping anything. It needs no lease."""
        idle = update(batches).where(*self._kept(layer, tenant_ids), batches.c.queued.is_(False))
        self._database.execute(idle.values(queued=True, rebuild=False))

    def call_off_rebuilds(self, layers: Collection[Layer], tenant_ids: Collection[str]) -> None:
        ending = (IS_QUEUED, batches.c.rebuild, batches.c.layer.in_(layers), *self._of(tenant_ids))
        self._database.execute(update(batches).where(*ending).values(rebuild=False))

    def _dequeue(self, finished: Sequence[Batch]) -> None:
        taken = {(upstream, batch.tenant_id) for batch in finished for upstream in batch.upstream_ids}
        ids, tenant_ids = {one for one, _ in taken}, {str(one) for _, one in taken}
        # With the layer as a condition too, SQLite would choose another index and read the tenants' whole history.
        query = select(batches.c.sequence, batches.c.id, batches.c.tenant_id, batches.c.queued)
        found = self._database.rows(query.where(self._database.among(batches.c.id, ids), *self._of(tenant_ids)))
        chosen = self._database.among(batches.c.sequence, (row[0] for row in found if row.queued and row[1:3] in taken))
        self._database.execute(update(batches).where(chosen).values(queued=False, consumed_by=finished[0].id))

    def fail_running(self, layers: Collection[Layer], tenant_ids: Collection[str] | None, error: str) -> list[Batch]:
        """Call with the tenants' lease. A batch whose commit went through despite an error stays as it is."""
        running = (IS_RUNNING, batches.c.layer.in_(layers), *self._of(tenant_ids))
        if not self._database.has_rows(select(batches.c.id).where(*running)):
            return []
        failing = update(batches).where(*running).values(status=Status.FAILED, error=error, finished_at=now())
        with self._database.transaction():
            return _batches(self._database.rows(failing.returning(*_COLUMNS)))

    def has_running(self, layer: Layer) -> bool:
        return self._database.has_rows(select(batches.c.id).where(IS_RUNNING, batches.c.layer == layer))

    def running(self) -> dict[str, datetime]:
        """When each running batch started, by its id."""
        query = select(batches.c.id, batches.c.started_at).where(IS_RUNNING)
        # An id has a row for each tenant. In reverse order, the earliest time is the one that the dict keeps.
        return dict(sorted(map(tuple, self._database.rows(query)), reverse=True))

    def has_succeeded(self, batch_id: str) -> bool:
        query = select(batches.c.id).where(batches.c.id == batch_id, batches.c.status == Status.SUCCEEDED)
        return self._database.has_rows(query)

    def queued(self, layer: Layer, tenant_ids: Collection[str]) -> list[Batch]:
        return self.select(IS_QUEUED, batches.c.layer == layer, *self._of(tenant_ids))

    def backlog(self) -> list[Queued]:
        column = batches.c
        figures = (func.sum(column.rows), func.min(column.landed_at), func.min(column.finished_at))
        query = select(column.tenant_id, column.layer, *figures).where(*_IS_QUEUED_ANYWHERE)
        return [Queued(*row) for row in self._database.rows(query.group_by(column.tenant_id, column.layer))]

    def waiting_since(self) -> dict[str, datetime]:
        """Since when each tenant's queued work has been owed: as a rule, since it landed.

        Messages that newer ones have overtaken were held or are being replayed, so their batch counts from its own
        end. A batch that has been taken before does not count.
        """
        column = batches.c
        exported = select(func.max(checkpoints.c.landed_at)).where(checkpoints.c.layer == Layer.EXPORT)
        since = case((column.landed_at <= exported.scalar_subquery(), column.finished_at), else_=column.landed_at)
        query = select(column.tenant_id, func.min(since)).where(*_IS_QUEUED_ANYWHERE, column.consumed_by.is_(None))
        return dict(map(tuple, self._database.rows(query.group_by(column.tenant_id))))

    def latest(self, layer: Layer, tenant_ids: Collection[str]) -> dict[str, Batch]:
        mark = checkpoints.c
        query = (
            select(*_COLUMNS)
            .join_from(checkpoints, batches, (batches.c.id == mark.batch_id) & (batches.c.tenant_id == mark.tenant_id))
            .where(mark.layer == layer, self._database.among(mark.tenant_id, tenant_ids))
        )
        return {str(batch.tenant_id): batch for batch in _batches(self._database.rows(query))}

    def kept(self, layer: Layer, tenant_ids: Collection[str], retired: str | None = None) -> list[Batch]:
        """The succeeded batches that a replay reads or, with `retired`, those that it no longer can."""
        return self.select(*self._kept(layer, tenant_ids, retired))

    def kept_raw_after(self, sequence: int, limit: int) -> tuple[list[Batch], int]:
        """The next kept RAW batches of any tenant, and the last one's sequence number."""
        query = select(*_COLUMNS, batches.c.sequence).where(
            *self._kept(Layer.TENANT_RAW, None), batches.c.sequence > sequence
        )
        rows = self._database.rows(query.order_by(batches.c.sequence).limit(limit))
        return _batches([row[:-1] for row in rows]), rows[-1].sequence if rows else sequence

    def last_sequence(self) -> int:
        return self._database.scalars(select(func.max(batches.c.sequence)))[0] or 0

    def retire_raw(self, tenant_ids: Collection[str], through: int, landed_after: datetime) -> None:
        """Mark the RAW batches up to a sequence number as replaced, if all their messages landed after a time."""
        chosen = (batches.c.sequence <= through, batches.c.landed_at > landed_after)
        replaced = update(batches).where(*self._kept(Layer.TENANT_RAW, tenant_ids), *chosen).values(retired=REPLACED)
        self._database.execute(replaced)

    def queued_sizes(self, layers: Collection[Layer]) -> dict[str, QueuedSize]:
        column = batches.c
        raw_bytes = case((column.layer == Layer.TENANT_RAW, column.bytes), else_=0)
        sums = (func.sum(one) for one in (column.rows, column.bytes + BATCH_OVERHEAD, raw_bytes))
        query = select(column.tenant_id, *sums).where(IS_QUEUED, column.layer.in_(layers)).group_by(column.tenant_id)
        return {tenant_id: QueuedSize(*map(int, sizes)) for tenant_id, *sizes in self._database.rows(query)}

    def remove_tenant(self, tenant_id: str) -> None:
        for table in (batches, checkpoints):
            self._database.execute(delete(table).where(table.c.tenant_id == tenant_id))

    def last_kept(self, layer: Layer, tenant_ids: Collection[str]) -> dict[str, Batch]:
        newest = select(func.max(batches.c.sequence)).where(*self._kept(layer, tenant_ids))
        last = self.select(batches.c.sequence.in_(newest.group_by(batches.c.tenant_id).correlate(None)))
        return {str(batch.tenant_id): batch for batch in last}

    def sizes(self, layer: Layer, tenant_ids: Collection[str]) -> dict[str, int]:
        """The `bytes` of each tenant's kept batches, and what the batches themselves take in memory."""
        size = func.sum(batches.c.bytes + BATCH_OVERHEAD)
        query = select(batches.c.tenant_id, size).where(*self._kept(layer, tenant_ids))
        return {tenant_id: int(size) for tenant_id, size in self._database.rows(query.group_by(batches.c.tenant_id))}

    def dequeue_replaced(self, tenant_ids: Collection[str]) -> None:
        replaced = (IS_QUEUED, batches.c.retired == REPLACED, *self._of(tenant_ids))
        self._database.execute(update(batches).where(*replaced).values(queued=False))

    def change(self, changed: Sequence[Batch], **values: object) -> None:
        self._database.execute(update(batches).where(*_IS_BATCH).values(**values), list(map(_identity, changed)))

    def rename_objects(self, changed: Sequence[Batch], rename: Callable[[str], str]) -> None:
        renamed = [
            _identity(one) | {"objects": {rename(key): size for key, size in one.objects.items()}} for one in changed
        ]
        self._database.execute(update(batches).where(*_IS_BATCH), renamed)

    def select(self, *conditions: Any) -> list[Batch]:
        return _batches(self._database.rows(select(*_COLUMNS).where(*conditions).order_by(batches.c.sequence)))

    def _kept(
        self, layer: Layer, tenant_ids: Collection[str] | None, retired: str | None = None
    ) -> tuple[ColumnElement[bool], ...]:
        column = batches.c
        return (
            column.layer == layer,
            column.status == Status.SUCCEEDED,
            column.retired == retired,
            *self._of(tenant_ids),
        )

    def _of(self, tenant_ids: Collection[str] | None) -> tuple[ColumnElement[bool], ...]:
        return () if tenant_ids is None else (self._database.among(batches.c.tenant_id, tenant_ids),)


def _identity(batch: Batch) -> dict[str, Any]:
    """The parameters of `_IS_BATCH`."""
    return {"_id": batch.id, "_tenant_id": batch.tenant_id}


def _batches(rows: Sequence[Sequence[Any]]) -> list[Batch]:
    return [Batch(row[0], Layer(row[1]), row[2], Status(row[3]), *row[4:]) for row in rows]
