"""Past batches: what became of each, which are due for housekeeping, and the archive files that hold the oldest."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple

import msgspec
from sqlalchemy import Text, cast, delete, exists, func, insert, or_, select, text

from kds_cdc.backends.state import tables
from kds_cdc.backends.state.batches import REPLACED
from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.tables import archives, batches, checkpoints
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import Batch, Layer, Status, end_of_day, id_at

Link = tuple[str, str]
"""A batch id and a tenant."""

_batch, _checkpoint = batches.c, checkpoints.c
_IS_RAW = _batch.layer == Layer.TENANT_RAW.value
_IS_CHECKPOINT = exists().where(
    _checkpoint.tenant_id == _batch.tenant_id, _checkpoint.layer == _batch.layer, _checkpoint.batch_id == _batch.id
)
_READY_TO = {
    "expire": (text(tables.HAS_LOAD_FILES),),
    "archive": (
        text(tables.IS_BELOW_RAW),
        _batch.status != Status.RUNNING.value,
        or_(_batch.layer != Layer.NORMALIZED_LOAD.value, _batch.retired.is_not(None), text(tables.HAS_FAILED)),
        text(f"NOT (layer = '{Layer.NORMALIZED_LOAD}' AND {tables.HAS_CUT_TEXT})"),  # `status` counts these
        ~_IS_CHECKPOINT,
    ),
    "join": (
        text(tables.IS_SINGLE_RAW),
        or_(_batch.status == Status.SUCCEEDED.value, _batch.retired.is_not(None)),
        ~cast(_batch.objects, Text).contains(f'"{lake.UNDELIVERED_PREFIX}'),
        ~_IS_CHECKPOINT,
    ),
}


@dataclass
class Recorded(Batch):
    """A batch, and what became of it."""

    sequence: int = 0
    queued: bool = False
    consumed_by: str | None = None
    retired: str | None = None
    is_day: bool = False

    @property
    def link(self) -> Link:
        return self.id, str(self.tenant_id)


class Due(NamedTuple):
    """The batches from before a time whose load files can expire, or whose rows can be archived or, in RAW, joined."""

    action: Literal["expire", "archive", "join"]
    before: datetime


class BatchHistory:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, ids: Collection[str], tenant_ids: Collection[str] | None = None) -> list[Recorded]:
        own = [] if tenant_ids is None else [self._database.among(_batch.tenant_id, tenant_ids)]
        return self._select(self._database.among(_batch.id, ids), *own)

    def promotions(
        self, landing_id: str, first: str, tenant_id: str | None, searched: int | None
    ) -> tuple[list[Recorded], bool]:
        """The tenant RAW batches that took messages of a landing batch, and whether these are sure to be all.

        Apart from the `first` pass, only the `searched` batches that follow the landing batch are read.
        """
        database = self._database
        later = [_batch.id >= min(first, landing_id), *([_batch.tenant_id == tenant_id] if tenant_id else [])]
        beyond = select(_batch.id).where(*later).order_by(_batch.id).offset(searched).limit(1)
        ends = [] if searched is None else database.scalars(beyond)
        names_it = cast(_batch.upstream_ids, Text).contains(landing_id, autoescape=True)
        bounds = (or_(_batch.id <= end, _batch.id == first) for end in ends)
        return self._select(*later, *bounds, _IS_RAW, names_it), not ends

    def failed_promotions(self, finished_by: datetime) -> list[Recorded]:
        """The failed tenant RAW batches that are not retired, and so may still have files."""
        return self._select(
            text(tables.HAS_FAILED), _IS_RAW, _batch.retired.is_(None), _batch.finished_at <= finished_by
        )

    def unfinished_promotions(self, tenant_id: str) -> set[str]:
        """The ids of the tenant's RAW batches that are running or have failed."""
        query = select(_batch.id).where(_batch.tenant_id == tenant_id, _IS_RAW, _batch.status != Status.SUCCEEDED)
        return set(self._database.scalars(query))

    def rows_with_cut_text(self) -> int:
        loaded = (_batch.layer == Layer.NORMALIZED_LOAD.value, _batch.retired.is_distinct_from(REPLACED))
        counts = self._database.scalars(select(_batch.counts).where(text(tables.HAS_CUT_TEXT), *loaded))
        return sum(one.get("rows_with_cut_text", 0) for one in counts)

    def count_due(self, due: Due) -> int:
        return sum(self._database.scalars(select(func.count()).select_from(batches).where(*_conditions(due))))

    def oldest_due(self, due: Due, limit: int) -> dict[int, str]:
        """Each batch's tenant, by the batch's sequence number."""
        query = select(_batch.sequence, _batch.tenant_id).where(*_conditions(due)).order_by(_batch.id).limit(limit)
        return {row.sequence: row.tenant_id for row in self._database.rows(query)}

    def oldest_due_day(self, due: Due, limit: int) -> dict[int, str]:
        """Like `oldest_due`, for the oldest day alone. It goes by tenant, so `limit` cuts only the last one short."""
        if not (first := self._database.scalars(select(func.min(_batch.id)).where(*_conditions(due)))[0]):
            return {}
        query = select(_batch.sequence, _batch.tenant_id).where(*_conditions(due), _batch.id < end_of_day(first))
        return dict(map(tuple, self._database.rows(query.order_by(_batch.tenant_id).limit(limit))))

    def still_due(self, due: Due, sequences: Collection[int]) -> list[Recorded]:
        return self._select(self._database.among(_batch.sequence, sequences), *_conditions(due))

    def archive(self, key: str, archived: Sequence[Recorded], stand_ins: Sequence[Recorded]) -> None:
        """Replace batches, given in the order of their ids, with their stand-ins and the key of their archive file.

        A stand-in has the sequence number of one of them, or that of the earlier stand-in that it replaces.
        """
        database = self._database
        with database.transaction():
            database.upsert(archives, [{"key": key, "first_id": archived[0].id, "last_id": archived[-1].id}])
            gone = database.among(_batch.sequence, (batch.sequence for batch in (*archived, *stand_ins)))
            database.execute(delete(batches).where(gone))
            database.execute(insert(batches), [vars(batch) for batch in stand_ins])

    def archive_keys(self, ids: Collection[str] | None = None) -> list[str]:
        """Of every archive file, or of those that may hold one of the batches."""
        if ids is None:
            return self._database.scalars(select(archives.c.key))
        rows = self._database.rows(
            select(archives).where(archives.c.first_id <= max(ids), archives.c.last_id >= min(ids))
        )
        return [row.key for row in rows if any(row.first_id <= batch_id <= row.last_id for batch_id in ids)]

    def archive_keys_between(self, first_id: str, last_id: str) -> list[str]:
        overlaps = (archives.c.first_id <= last_id, archives.c.last_id >= first_id)
        return self._database.scalars(select(archives.c.key).where(*overlaps))

    def _select(self, *conditions: Any) -> list[Recorded]:
        rows = self._database.rows(select(batches).where(*conditions).order_by(_batch.id))
        return [msgspec.convert(row, Recorded, from_attributes=True) for row in rows]


def _conditions(due: Due) -> tuple[Any, ...]:
    """A batch's id starts with its time."""
    return *_READY_TO[due.action], _batch.id < id_at(due.before), ~_batch.queued
