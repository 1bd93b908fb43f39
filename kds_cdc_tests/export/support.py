from collections import Counter
from contextlib import closing, contextmanager

import polars as pl
from pyiceberg.catalog import load_catalog

from kds_cdc.catalog.batches import now
from kds_cdc.operations.common.leases import MAINTENANCE, holding
from kds_cdc.operations.housekeeping.context import TaskContext
from kds_cdc.operations.housekeeping.iceberg import maintain
from kds_cdc_tests.rig.crashes import Crash, How, When, Worker
from kds_cdc_tests.truth import exported

ORDERS = "kitchen_orders"


def die_at(settings, work, *names, when=When.AFTER):
    """Kill a worker at the last of these writes, which it makes in this order among others."""
    awaited = list(names)

    def watch(write):
        if awaited[:1] == [write.name] and awaited.pop(0) and not awaited:
            worker.crash = Crash(len(worker.writes), when, How.DEATH)

    worker = Worker(settings, on_write=watch)
    assert worker.run(work).crashed.is_set()


@contextmanager
def catalog_of(backends):
    """As a reader opens it, with none of our code."""
    with closing(load_catalog("kds", uri=f"sqlite:///{backends.settings.home}/state/iceberg.sqlite")) as catalog:
        yield catalog


def table_of(backends, name=ORDERS):
    with catalog_of(backends) as catalog:
        return catalog.load_table(f"curated.{name}")


def files_of(backends, table, snapshot=None):
    tasks = table.scan(snapshot_id=snapshot and snapshot.snapshot_id).plan_files()
    return {task.file.file_path.removeprefix(backends.lake.url()) for task in tasks}


def assert_equals_export(backends, *names):
    """PyIceberg and Polars both read every value that the pointers lead to, from the same files."""
    for name in names or [ORDERS]:
        table, wanted = table_of(backends, name), exported(backends, name)
        assert files_of(backends, table) == {key for key, _ in wanted}
        assert int(table.current_snapshot().summary["total-records"]) == len(wanted)
        for rows in (table.scan().to_arrow().to_pylist(), pl.scan_iceberg(table).collect().to_dicts()):
            assert Counter(map(_values, rows)) == Counter(_values(row) for _, row in wanted)


def maintained(backends, *, dry_run=False):
    with holding(backends, MAINTENANCE) as lease:
        maintain(context := TaskContext(backends, lease, now(), dry_run, Counter()))
    backends.state.garbage.collect(backends.lake)
    return dict(+context.counts)


def _values(row):
    return frozenset((name.lower(), value) for name, value in row.items() if value is not None)
