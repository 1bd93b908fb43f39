"""What the warehouse keeps from one sweep, and one release, to the next."""

import pytest

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import unobserved
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.errors import UnavailableError
from kds_cdc.layers.landing_raw.landing import land
from kds_cdc.operations.housekeeping.tasks import housekeep
from kds_cdc.scheduling.sweep import sweep
from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.source.binlog import Binlog
from kds_cdc_tests.truth import query


def test_a_database_from_a_newer_release_is_left_alone(any_backends):
    log = Binlog()
    register(any_backends, {"a": "company"})
    feed(any_backends, [log.order("first")])
    with any_backends.warehouse.write(any_backends.settings.database_template) as session:
        session.execute("UPDATE kds_meta.format SET version = version + 1")
    land(any_backends, Messages([log.order("second")], Origin.FILE, "test"))
    with pytest.raises(UnavailableError, match="newer release"):
        sweep(any_backends, unobserved)
    assert query(any_backends, "SELECT guid FROM staging.kds_orders") == [{"guid": "first"}]


def test_small_sweeps_leave_duckdb_no_trail_of_small_row_groups(backends):
    log = Binlog()
    register(backends, {"a": "company"})
    for n in range(6):
        feed(backends, [log.order("often", total=n), log.order(f"once-{n}")])
    with backends.warehouse.read("kds") as session:
        for table in ("staging.kds_orders", "curated.kitchen_orders", "kds_meta.fences", "kds_meta.changed_days"):
            assert session.rows(f"SELECT COUNT(DISTINCT row_group_id) FROM pragma_storage_info('{table}')")[0][0] <= 2


def row_groups(backends):
    with backends.warehouse.read("kds") as session:
        return session.rows("SELECT COUNT(DISTINCT row_group_id) FROM pragma_storage_info('staging.filled')")[0][0]


def test_housekeeping_merges_a_backlogs_row_groups_and_a_small_sweep_leaves_them(backends):
    register(backends, {"a": "company"})
    for statement in ("CREATE TABLE staging.filled AS", *["INSERT INTO staging.filled"] * 5):
        with backends.warehouse.kept_open(is_backlog=True), backends.warehouse.write("kds") as session:
            session.execute(f"{statement} SELECT range AS n FROM range(9000)")
    feed(backends, [Binlog().order("first")])
    assert row_groups(backends) == 6
    housekeep(backends, ["warehouse"])
    assert row_groups(backends) == 1
    assert query(backends, "SELECT COUNT(*) AS n FROM staging.filled") == [{"n": 54_000}]


def test_a_database_that_is_kept_open_gives_way_to_a_reader(backends):
    with backends.warehouse.kept_open():
        for n in (1, 2):
            with backends.warehouse.write("kds") as session:
                session.execute(f"CREATE OR REPLACE TABLE staging.filled AS SELECT {n} AS n")
            with Backends(backends.settings).warehouse.read("kds") as session:
                assert session.rows("SELECT n FROM staging.filled") == [(n,)]
