"""The housekeeping tasks, which keep a long-running installation as quick and as small as a new one."""

from collections import Counter
from collections.abc import Callable, Collection
from datetime import timedelta

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import now, unobserved
from kds_cdc.errors import KdsError, describe
from kds_cdc.operations.common.leases import MAINTENANCE, holding
from kds_cdc.operations.housekeeping import (
    audit,
    batch_rows,
    compaction,
    iceberg,
    index_rows,
    ledgers,
    orphans,
    retention,
)
from kds_cdc.operations.housekeeping.context import TaskContext
from kds_cdc.operations.privacy.completion import Completion


def _complete_erasures(context: TaskContext) -> None:
    """A tenant that fails becomes a finding of `status`, and is tried again in each run."""
    completion = Completion(context.backends, context.lease, unobserved)
    if not context.dry_run:
        context.counts["tenants_unfinished"] += len(completion.run())
        context.counts.update(completion.counts)


def _compact_warehouse(context: TaskContext) -> None:
    """A database that fails stops no other."""
    warehouse, failures = context.backends.warehouse, []
    for database in () if context.dry_run else context.backends.state.tenants.by_database():
        try:
            warehouse.compact(database)
        except KdsError as error:
            failures.append(error)
    if failures:
        raise failures[0]


TASKS: dict[str, Callable[[TaskContext], None]] = {
    "landing": compaction.compact,
    "erasures": _complete_erasures,
    "retention": retention.drop_superseded,
    "ledgers": ledgers.merge,
    "load_files": batch_rows.expire_load_files,
    "orphans": orphans.delete,
    "batches": batch_rows.archive,
    "index": index_rows.archive,
    "warehouse": _compact_warehouse,
    "iceberg": iceberg.maintain,
    "audit": audit.look_for_lost_objects,
}


def housekeep(
    backends: Backends, tasks: Collection[str] = TASKS, *, dry_run: bool = False
) -> dict[str, dict[str, int]]:
    """Run the tasks, and return each one's counts. It is safe to run beside live data, and to interrupt.

    One task's failure stops no other, and is raised at the end.
    """
    settled = now() - timedelta(seconds=backends.settings.housekeeping_grace_seconds)
    done, failures = {}, []
    for name in (name for name in TASKS if name in tasks):
        try:
            with holding(backends, MAINTENANCE) as lease:
                context = TaskContext(backends, lease, settled, dry_run, Counter())
                TASKS[name](context)
            done[name] = dict(+context.counts)
        except Exception as error:
            failures.append(f"The task {name} failed: {describe(error)}")
    if not dry_run:
        backends.state.garbage.collect(backends.lake)
    if failures:
        raise KdsError("\n".join([*failures, "Every other task was done."]))
    return done
