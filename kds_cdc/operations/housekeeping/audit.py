"""Looks for raw objects that something else has deleted. Each run checks the next part, and at the end starts again."""

from itertools import islice

from kds_cdc.backends.state.landing import hour_of
from kds_cdc.operations.housekeeping.context import TaskContext
from kds_cdc.support import lost_objects

HOURS = 24
BATCHES = 100
"""How many hours of landing, and how many RAW batches, one run checks. Each takes at most one listing."""
_NEXT = "audit_from"


def look_for_lost_objects(context: TaskContext) -> None:
    backends, state = context.backends, context.backends.state
    first_hour, after = state.notes.get(_NEXT, ["", 0])
    hours = list(islice(filter(None, state.landing.hours(first_hour)), HOURS))
    batches, last = state.batches.kept_raw_after(after, BATCHES)
    lost = lost_objects.among(backends, [one for hour in hours for one in hour], batches)
    context.counts["objects_missing"] += len(lost.keys)
    if not context.dry_run:
        lost_objects.remember(backends, lost)
        next_hour = hour_of(hours[-1][0].id) if len(hours) == HOURS else ""
        state.notes.put(_NEXT, [next_hour, last if len(batches) == BATCHES else 0])
