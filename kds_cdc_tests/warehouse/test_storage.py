"""What the warehouse keeps from one sweep, and one release, to the next."""

import pytest

from kds_cdc.catalog.batches import unobserved
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.errors import UnavailableError
from kds_cdc.layers.landing_raw.landing import land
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
