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
from kds_cdc.backends.state.tables import archives, batches, checkpoints, landing_objects
from kds_cdc.catalog.batches import Batch, Layer, Status

Link = tuple[str, str]
"""A batch id and a tenant."""

_batch, _checkpoint = batches.c, checkpoints.c
_IS_RAW = _batch.layer == Layer.TENANT_RAW.value
_READY_TO = {
    "expire": (text(tables.HAS_LOAD_FILES),),
    "archive": (
        text(tables.IS_BELOW_RAW),
        _batch.status != Status.RUNNING.value,
        or_(_batch.layer != Layer.NORMALIZED_LOAD.value, _batch.retired.is_not(None), text(tables.HAS_FAILED)),
        text(f"NOT (layer = '{Layer.NORMALIZED_LOAD}' AND {tables.HAS_CUT_TEXT})"),  # `status` counts these
        ~exists().where(
            _checkpoint.tenant_id == _batch.tenant_id,
            _checkpoint.layer == _batch.layer,
            _checkpoint.batch_id == _batch.id,
        ),
    ),
}


@dataclass
class Recorded(Batch):
    """A batch, and what became of it."""

    queued: bool = False
    consumed_by: str | None = None
    retired: str | None = None

    @property
    def link(self) -> Link:
        return self.id, str(self.tenant_id)


class Due(NamedTuple):
    """The batches from before a time whose load files can expire, or whose rows can be archived."""

    action: Literal["expire", "archive"]
    before: datetime


class BatchHistory:
    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, ids: Collection[str], tenant_ids: Collection[str] | None = None) -> list[Recorded]:
        own = [] if tenant_ids is None else [self._database.among(_batch.tenant_id, tenant_ids)]
        return self._select(self._database.among(_batch.id, ids), *own)

    def promotions(self, landing_id: str, tenant_id: str | None, searched: int | None) -> tuple[list[Recorded], bool]:
        """The tenant RAW batches that took messages of a landing batch, and whether these are sure to be all.

        Apart from the first pass, only the `searched` batches that follow the landing batch are read.
        """
        database, landed = self._database, landing_objects.c
        if (first := database.scalars(select(landed.promoted_by).where(landed.id == landing_id))[0]) is None:
            return [], True
        later = [_batch.id >= min(first, landing_id), *([_batch.tenant_id == tenant_id] if tenant_id else [])]
        beyond = select(_batch.id).where(*later).order_by(_batch.id).offset(searched).limit(1)
        ends = [] if searched is None else database.scalars(beyond)
        names_it = cast(_batch.upstream_ids, Text).contains(landing_id, autoescape=True)
        bounds = (or_(_batch.id <= end, _batch.id == first) for end in ends)
        return self._select(*later, *bounds, _IS_RAW, names_it), not ends

    def last_promotion(self) -> int:
        """The sequence number of the newest tenant RAW batch with rows. Any replay can record an empty one."""
        promoted = select(_batch.sequence).where(_IS_RAW, _batch.status == Status.SUCCEEDED, _batch.rows > 0)
        return sum(self._database.scalars(promoted.order_by(_batch.sequence.desc()).limit(1)))

    def failed_promotions(self, finished_by: datetime) -> list[Recorded]:
        """Those that are not retired, and so may still have files."""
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

    def still_due(self, due: Due, sequences: Collection[int]) -> list[Recorded]:
        return self._select(self._database.among(_batch.sequence, sequences), *_conditions(due))

    def archive(self, key: str, archived: Sequence[Recorded], stand_ins: Sequence[Recorded]) -> None:
        """Replace batches, given in the order of their ids, with their stand-ins and the key of their archive file."""
        database = self._database
        links = [{"batch": batch.id, "tenant": batch.tenant_id} for batch in (*archived, *stand_ins)]
        with database.transaction():
            database.upsert(archives, [{"key": key, "first_id": archived[0].id, "last_id": archived[-1].id}])
            database.execute(delete(batches).where(text("id = :batch AND tenant_id = :tenant")), links)
            database.execute(insert(batches), [vars(batch) for batch in stand_ins])

    def archive_keys(self, ids: Collection[str] | None = None) -> list[str]:
        """Of every archive file, or of those that may hold one of the batches."""
        if ids is None:
            return self._database.scalars(select(archives.c.key))
        rows = self._database.rows(
            select(archives).where(archives.c.first_id <= max(ids), archives.c.last_id >= min(ids))
        )
        return [row.key for row in rows if any(row.first_id <= batch_id <= row.last_id for batch_id in ids)]

    def _select(self, *conditions: Any) -> list[Recorded]:
        rows = self._database.rows(select(batches).where(*conditions).order_by(_batch.id))
        return [msgspec.convert(row, Recorded, from_attributes=True) for row in rows]


def _conditions(due: Due) -> tuple[Any, ...]:
    """A batch's id starts with its time."""
    return *_READY_TO[due.action], _batch.id < f"{due.before:%Y%m%dT%H%M%S%f}", ~_batch.queued
