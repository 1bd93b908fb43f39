"""Hours of landing that housekeeping must go back to, because of something that came later."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from enum import StrEnum

from sqlalchemy import bindparam, delete, select

from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.landing import hour_of
from kds_cdc.backends.state.tables import rewrites
from kds_cdc.catalog.batches import now

BEFORE_ANY_HOUR = ""
"""A request from this hour on covers all of landing."""
_request = rewrites.c


class Rewrite(StrEnum):
    RAW_VALUES = "raw_values"
    """From this hour on, the raw zones have values that must go."""
    LOADED_VALUES = "loaded_values"
    """Like `RAW_VALUES`, for values that have also been loaded."""
    SUPERSEDED = "superseded"
    """This hour alone has messages that are past retention."""


class Rewrites:
    def __init__(self, database: Database) -> None:
        self._database = database

    def request(self, task: Rewrite, landing_ids: Iterable[str]) -> None:
        """A request for `SUPERSEDED` keeps the time at which it was first made."""
        hours = sorted(set(map(hour_of, landing_ids)))
        rows = [{"task": task.value, "hour": hour, "requested_at": now()} for hour in hours]
        self._database.upsert(rewrites, rows, replace=task is not Rewrite.SUPERSEDED)

    def requested(self, task: Rewrite) -> dict[str, datetime]:
        """Each hour with the time of its request, oldest first."""
        query = select(_request.hour, _request.requested_at).where(_request.task == task.value)
        return dict(sorted(map(tuple, self._database.rows(query))))

    def finish(self, task: Rewrite, seen: Mapping[str, datetime]) -> None:
        """An hour that has been requested again meanwhile stays."""
        is_seen = (
            _request.task == task.value,
            _request.hour == bindparam("_hour"),
            _request.requested_at == bindparam("_at"),
        )
        rows = [{"_hour": hour, "_at": moment} for hour, moment in seen.items()]
        self._database.execute(delete(rewrites).where(*is_seen), rows)
