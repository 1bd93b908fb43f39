"""The finished batches that Dagster's history has yet to show.

The history is in another database, so no transaction covers both. A reporter first writes down which batches it will
report, under a new token. Until that report is closed every reporter is given the same one, and the history stores a
token only once.
"""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Table, literal_column, select, update

from kds_cdc.backends.state.batches import Batches
from kds_cdc.backends.state.counters import Counters
from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.landing import LandingObjects
from kds_cdc.backends.state.notes import Notes
from kds_cdc.backends.state.tables import batches, landing_objects
from kds_cdc.catalog.batches import Batch, Layer, new_batch_id

REPORT_SIZE = 5_000
"""A report has about this many batches at most. It never parts those that share an id, which finish together."""
_IDS_AT_ONCE = 10
_POLL_SECONDS = 0.05

# Spelled as in the partial indexes, or SQLite would not use them.
_IS_UNREPORTED: ColumnElement[bool] = literal_column("unreported")


class Report(NamedTuple):
    layer: Layer
    token: str
    batch_ids: list[str]
    is_last: bool
    """No other batch of the layer was unreported when it was asked for."""


class Unreported:
    def __init__(self, database: Database) -> None:
        self._database, self._notes, self._counters = database, Notes(database), Counters(database)

    def open_report(self, layer: Layer) -> Report | None:
        """The layer's report that nobody has closed, or else a new one of its oldest unreported batches."""
        if not self.oldest(layer, 1):
            return None
        with self._database.transaction():
            if note := self._locked_note(layer):
                return Report(layer, note["token"], note["batch_ids"], is_last=False)
            if not (ids := self.oldest(layer, REPORT_SIZE)):
                return None
            report = Report(layer, new_batch_id(), list(dict.fromkeys(ids)), is_last=len(ids) < REPORT_SIZE)
            self._notes.put(_note(layer), {"token": report.token, "batch_ids": report.batch_ids})
        return report

    def batches(self, report: Report) -> Iterator[Batch]:
        """Oldest first. A few are read at a time, since a RAW batch can name thousands of landing batches."""
        database, ids = self._database, report.batch_ids
        if report.layer is Layer.LANDING_RAW:
            yield from LandingObjects(database, self._counters).get(ids)
            return
        for start in range(0, len(ids), _IDS_AT_ONCE):
            yield from Batches(database).select(*self._among(report.layer, ids[start : start + _IDS_AT_ONCE]))

    def close(self, report: Report) -> None:
        """Call once the history has it. It is harmless to repeat.

        A reporter has no lease, so a worker may be changing the same rows in another order. To wait for one row while
        holding others could deadlock with it on PostgreSQL, so the locked rows are left for another try.
        """
        database, table = self._database, _table(report.layer)
        (key,) = table.primary_key
        left = select(key).where(*self._among(report.layer, report.batch_ids)).correlate(None)
        closing = update(table).where(key.in_(left.with_for_update(skip_locked=True))).values(unreported=False)
        while True:
            with database.transaction():
                if not (note := self._locked_note(report.layer)) or note["token"] != report.token:
                    return
                database.execute(closing)
                if not database.has_rows(left):
                    self._notes.remove(_note(report.layer))
                    return
            time.sleep(_POLL_SECONDS)

    def oldest(self, layer: Layer, limit: int) -> list[str]:
        """The id of each of the layer's first unreported batches."""
        table = _table(layer)
        query = select(table.c.id).where(_IS_UNREPORTED, *_of(layer)).order_by(*table.primary_key).limit(limit)
        return self._database.scalars(query)

    def _among(self, layer: Layer, ids: list[str]) -> tuple[ColumnElement[bool], ...]:
        table = _table(layer)
        return self._database.among(table.c.id, ids), table.c.unreported.is_(True), *_of(layer)

    def _locked_note(self, layer: Layer) -> Any:
        self._counters.lock("history_lock")
        return self._notes.get(_note(layer))


def _note(layer: Layer) -> str:
    return f"history/{layer}"


def _table(layer: Layer) -> Table:
    return landing_objects if layer is Layer.LANDING_RAW else batches


def _of(layer: Layer) -> list[ColumnElement[bool]]:
    return [] if layer is Layer.LANDING_RAW else [batches.c.layer == layer]
