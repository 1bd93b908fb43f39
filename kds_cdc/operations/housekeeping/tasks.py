"""Keeps a long-running installation as quick as a new one. It deletes no message, and no RAW of a finished batch."""

from collections import Counter
from collections.abc import Callable, Collection
from datetime import timedelta

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import now
from kds_cdc.operations.common.turns import MAINTENANCE, holding
from kds_cdc.operations.housekeeping import batch_rows, compaction, ledgers, orphans
from kds_cdc.operations.housekeeping.chore import Chore

TASKS: dict[str, Callable[[Chore], None]] = {
    "landing": compaction.compact,
    "ledgers": ledgers.merge,
    "load_files": batch_rows.expire_load_files,
    "orphans": orphans.delete,
    "batches": batch_rows.archive,
}


def housekeep(
    backends: Backends, tasks: Collection[str] = TASKS, *, dry_run: bool = False
) -> dict[str, dict[str, int]]:
    """What each task did, or would do. It is safe beside live data, and to interrupt."""
    settled = now() - timedelta(seconds=backends.settings.housekeeping_grace_seconds)
    done = {}
    for name in (name for name in TASKS if name in tasks):
        with holding(backends, MAINTENANCE) as lease:
            chore = Chore(backends, lease, settled, dry_run, Counter())
            TASKS[name](chore)
        done[name] = dict(+chore.counts)
    if not dry_run:
        backends.state.garbage.collect(backends.lake)
    return done
