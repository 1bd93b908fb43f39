"""The Iceberg tables, as PyIceberg and Polars read them."""

import os
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta
from functools import partial

import polars as pl
import pyarrow as pa
import pytest
import time_machine
from pyiceberg.catalog import load_catalog

from kds_cdc.backends import Backends
from kds_cdc.backends.iceberg import manifests
from kds_cdc.backends.iceberg.catalog import Catalog
from kds_cdc.backends.warehouse import unloading
from kds_cdc.catalog.batches import Layer, unobserved
from kds_cdc.errors import ConflictError, InputError, UnavailableError
from kds_cdc.operations.common.leases import holding
from kds_cdc.operations.housekeeping.tasks import housekeep
from kds_cdc.operations.proof.checks.export import export_equals_curated
from kds_cdc.operations.tenants import move
from kds_cdc.scheduling.replay import replay
from kds_cdc.scheduling.sweep import sweep
from kds_cdc.settings import Settings
from kds_cdc.support import iceberg
from kds_cdc.support.withdrawal import withdraw
from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.delivery.story import Story
from kds_cdc_tests.export.support import (
    ORDERS,
    assert_equals_export,
    catalog_of,
    die_at,
    files_of,
    maintained,
    table_of,
)
from kds_cdc_tests.operating.support import STORES, keys, only_land
from kds_cdc_tests.rig.crashes import How, When, Worker, crash_points
from kds_cdc_tests.source.binlog import Binlog, decimal_field, unscaled
from kds_cdc_tests.source.support import reconfigured
from kds_cdc_tests.state.test_leases import expire
from kds_cdc_tests.truth import exported

pytestmark = pytest.mark.filterwarnings("ignore:Iceberg scan planning with the polars_iceberg plugin")

NOON, DAY = 1_781_265_600, 86_400
run_sweep = partial(sweep, observer=unobserved)


@pytest.fixture
def backends(home, monkeypatch):
    monkeypatch.setenv("KDS_CDC_ICEBERG_CATALOG_URL", "sqlite://")
    return Backends(Settings.load())


@pytest.fixture
def log(backends):
    """Two tenants have exported an order each."""
    register(backends, STORES)
    feed(backends, [(log := Binlog()).order("o1"), log.order("o2", "b")])
    return log


def guids(backends):
    return sorted(table_of(backends).scan().to_arrow()["order_guid"].to_pylist())


def on_day(log, guid, store, day):
    return log.order(guid, store, create_local_time=NOON + day * DAY)


def test_each_table_is_the_exports_own_files_with_one_commit_a_sweep(backends, monkeypatch):
    monkeypatch.setattr(unloading, "_PIECE_ROWS", 2)
    monkeypatch.setattr(unloading, "_PIECE_BYTES", 2)  # so that a day has several files
    Story(backends).play(2)
    assert_equals_export(backends, *backends.catalog.curated)
    table, there = table_of(backends), keys(backends.lake)
    assert len(table.snapshots()) == 2
    assert all(files_of(backends, table, snapshot) <= there for snapshot in table.snapshots())
    assert not any(key.endswith(".parquet") for key in keys(backends.lake, "iceberg/"))
    assert not any(b"Guest" in data for data in backends.lake.get(list(keys(backends.lake, "iceberg/"))))
    assert not any(task.file.lower_bounds or task.file.upper_bounds for task in table.scan().plan_files())
    one_day = table.scan("tenant_id = 'south' AND dt = '2026-06-13'")
    assert (len(list(one_day.plan_files())), one_day.to_arrow()["order_guid"].to_pylist()) == (1, ["mover-1"])
    assert pl.scan_iceberg(table).filter(tenant_id="west", is_deleted=False).collect().height == 2
    assert export_equals_curated(backends, None).named == []
    assert (
        iceberg.check_catalog(backends)
        == f"{(count := len(backends.catalog.curated))} of {count} tables are registered"
    )


def test_a_reader_never_sees_a_wrong_count_during_a_replay_or_housekeeping(backends, log):
    done, counts = threading.Event(), set()

    def read():
        while not (done.wait(0.02) and counts):
            table = table_of(backends)
            counts.update((len(table.scan().to_arrow()), pl.scan_iceberg(table).collect().height))

    with ThreadPoolExecutor(1) as pool:
        reader = pool.submit(read)
        try:
            assert replay(backends, Layer.TENANT_RAW, unobserved, tenants=["a"]) == {}
            maintained(backends)
            assert replay(backends, Layer.CURATED, unobserved) == {}
        finally:
            done.set()
        reader.result()
    assert counts == {2}
    assert_equals_export(backends)


def test_a_crash_between_pointer_and_commit_is_made_good(backends, log):
    eager = reconfigured(housekeeping_grace_seconds=0, export_grace_seconds=0)
    only_land(backends, [log.order("o3")])
    die_at(eager.settings, run_sweep, "lake swap")
    housekeep(eager, ["orphans"])
    assert guids(backends) == ["o1", "o2"]

    die_at(eager.settings, run_sweep, "lake swap", "lake put", "lake put")  # among the metadata files
    housekeep(eager, ["orphans"])
    assert guids(backends) == ["o1", "o2"]

    assert sweep(eager, unobserved) == {}
    assert guids(backends) == ["o1", "o2", "o3"]
    assert keys(backends.lake, "curated/") == files_of(backends, table_of(backends))


@pytest.mark.skipif(not os.getenv("KDS_CDC_TEST_ALL_CRASHES"), reason="Set KDS_CDC_TEST_ALL_CRASHES=1.")
def test_the_table_can_be_read_wherever_an_export_dies(backends, log):
    eager = reconfigured(housekeeping_grace_seconds=0, export_grace_seconds=0)

    def export(crash):
        before = guids(backends)
        only_land(backends, [log.order(f"{store}-{len(before)}", store) for store in "ab"])
        sweep(backends, unobserved, layers=[layer for layer in Layer if layer is not Layer.EXPORT])
        writes = Worker(eager.settings, crash).run(run_sweep).writes
        housekeep(eager, ["orphans"])
        maintained(eager)
        seen = guids(backends)
        assert sweep(eager, unobserved) == {}
        assert seen in (before, after := guids(backends)), crash
        assert len(after) == len(before) + 2
        assert keys(backends.lake, "curated/") == files_of(backends, table_of(backends)), crash
        return writes

    for crash in crash_points(export(None), [How.DEATH]):
        if crash.when is not When.BEFORE:
            export(crash)


def test_a_worker_that_stalls_before_its_commit_cannot_bring_old_files_back(backends, log, monkeypatch):
    real = Catalog.commit

    def stalling(*arguments):
        monkeypatch.setattr(Catalog, "commit", real)
        expire(backends.state)
        feed(reconfigured(export_grace_seconds=0), [log.order("o4")])
        real(*arguments)

    monkeypatch.setattr(Catalog, "commit", stalling)
    with pytest.raises(ConflictError):
        feed(backends, [log.order("o3")])
    assert guids(backends) == ["o1", "o2", "o3", "o4"]
    assert_equals_export(backends)


def test_a_catalog_that_is_down_holds_the_export_back_and_loses_nothing(backends, log):
    before = keys(backends.lake, "curated/")
    down = reconfigured(iceberg_catalog_url="postgresql://kds:secret@127.0.0.1:9/catalog")
    for attempt in (partial(feed, down, [log.order("o3")]), partial(iceberg.check_catalog, down)):
        with pytest.raises(UnavailableError, match="Iceberg catalog") as raised:
            attempt()
        assert "secret" not in str(raised.value)
    assert keys(backends.lake, "curated/") == before
    with pytest.raises(InputError, match="glue://"):
        iceberg.check_catalog(reconfigured(iceberg_catalog_url="mysql://catalog"))
    assert sweep(backends, unobserved) == {}
    assert guids(backends) == ["o1", "o2", "o3"]


def test_a_column_is_added_widened_and_retyped_while_tenants_are_exported_apart(backends):
    backends, log = reconfigured(carried_columns=["orders.Seats", "orders.tip"]), Binlog()
    register(backends, STORES)
    feed(backends, [log.order("o1"), log.order("o2", "b")])

    def send(store, seats, digits):
        row = {"guid": f"of-{store}", "store_guid": store, "Seats": seats, "tip": unscaled(150)}
        types = {"tip": decimal_field(digits, 2)} | ({"Seats": {"type": "int64"}} if seats == 2**40 else {})
        only_land(backends, [log.send("orders", row, types=types)])
        assert sweep(backends, unobserved, tenants=[store]) == {}
        return {field.name: str(field.field_type) for field in table_of(backends).schema().fields}

    assert send("a", 4, 5).items() >= {("seats", "int"), ("tip", "decimal(5, 2)")}
    assert_equals_export(backends)
    assert send("b", 2**40, 12).items() >= {("seats", "long"), ("tip", "decimal(12, 2)")}
    assert_equals_export(backends)

    assert "seats" not in send("a", "four", 12), "no type reads both tenants' files"
    assert len(guids(backends)) == pl.scan_iceberg(table_of(backends)).collect().height == 4
    assert sweep(backends, unobserved) == {}
    assert str(table_of(backends).schema().find_type("seats")) == "string"
    assert_equals_export(backends)


def test_shards_commit_side_by_side(backends):
    sharded, log = partial(reconfigured, sweep_shards=2), Binlog()
    register(backends, dict.fromkeys("abde", "north"))
    only_land(backends, [log.order(f"of-{store}", store) for store in "abde"])
    sweep(backends, unobserved, layers=[layer for layer in Layer if layer is not Layer.EXPORT])
    before = len(table_of(backends).snapshots())
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda shard: run_sweep(sharded(), shard=shard), (0, 1))) == [{}, {}]
    assert (len(table_of(backends).snapshots()) - before, len(guids(backends))) == (2, 4)


def test_setting_it_later_or_again_registers_what_is_exported(backends, monkeypatch):
    monkeypatch.setattr(iceberg, "FILES_AT_ONCE", 1)
    without, log = reconfigured(iceberg_catalog_url=None), Binlog()
    register(backends, STORES)
    for guid in ("o1", "o2"):
        feed(without, [log.order(f"{guid}-a"), log.order(f"{guid}-b", "b")])
        files = keys(backends.lake, "curated/")
        maintained(backends)
        assert keys(backends.lake, "curated/") == files
        assert_equals_export(backends)


def test_a_table_that_was_dropped_or_damaged_is_registered_again(backends, log):
    with catalog_of(backends) as catalog:
        catalog.drop_table(f"curated.{ORDERS}")
    feed(backends, [log.order("o3")])
    assert guids(backends) == ["o1", "o2", "o3"]

    backends.lake.delete(key for key in keys(backends.lake, f"iceberg/{ORDERS}/") if key.endswith(".avro"))
    with pytest.raises(UnavailableError, match="registers the Iceberg table again"):
        feed(backends, [log.order("o4")])
    assert sweep(backends, unobserved) == {}
    assert guids(backends) == ["o1", "o2", "o3", "o4"]

    with iceberg.opened(backends) as tables:
        tables.replace(ORDERS, [iceberg.Scope("b")], [])
    (fault,) = export_equals_curated(backends, None).named
    assert (fault.tenant_id, "Iceberg" in fault.what) == ("b", True)


def test_a_copied_home_gets_its_own_tables_and_takes_no_others(backends, home, tmp_path, log):
    backends.state.database.engine.dispose()
    for name in ("copy", "sharing"):
        shutil.copytree(home, tmp_path / name)
        for pointer in (tmp_path / name).glob("lake/current/**/symlink.txt"):
            pointer.write_text(pointer.read_text().replace(str(home), str(tmp_path / name)))
    sharing = reconfigured(home=tmp_path / "sharing", iceberg_catalog_url=f"sqlite:///{home}/state/iceberg.sqlite")
    with pytest.raises(InputError, match="another lake"):
        iceberg.catch_up(sharing)
    assert guids(backends) == ["o1", "o2"]

    iceberg.catch_up(copy := reconfigured(home=tmp_path / "copy"))
    shutil.rmtree(home)
    assert guids(copy) == ["o1", "o2"]


def test_a_move_a_removal_and_a_removed_table_leave_iceberg(backends, log):
    before = files_of(backends, table_of(backends))
    assert move.move(backends, move.target(backends, "a", "east", None), unobserved) == {}
    assert_equals_export(backends)
    assert sorted(table_of(backends).scan().to_arrow()["company_id"].to_pylist()) == ["east", "south"]
    assert before <= keys(backends.lake), "a reader may still be fetching them"

    tenant = backends.state.tenants.all()["b"]
    with holding(backends, "b") as lease:
        withdraw(backends, lease, [tenant], backends.catalog.curated, at_once=True)
    assert guids(backends) == ["o1"]
    assert not any("tenant_id=b/" in key for key in keys(backends.lake, "curated/") | keys(backends.lake, "current/"))

    (name,) = (name for name, table in backends.catalog.curated.items() if table.entity.name == "devices")
    sweep(reconfigured(ignored_tables=["devices"], export_grace_seconds=0), unobserved)
    with catalog_of(backends) as catalog:
        assert not catalog.table_exists(f"curated.{name}")
    assert keys(backends.lake, f"iceberg/{name}/") == set()


def test_housekeeping_merges_and_expires_and_a_commit_then_reads_only_recent_manifests(backends, monkeypatch):
    monkeypatch.setattr(manifests, "MAX_ENTRIES", 4)
    log = Binlog()
    register(backends, STORES)
    for day in (0, 3, 6):
        feed(backends, [on_day(log, f"{store}-{day}-{n}", store, day + n * 40) for store in "ab" for n in (0, 1)])

    def listed():
        table = table_of(backends)
        return {one.manifest_path for one in table.current_snapshot().manifests(table.io)}

    assert len(listed()) == 6
    assert maintained(backends, dry_run=True) == maintained(backends) == {"manifests_merged": 5}
    merged = listed()
    assert len(merged) == 4
    feed(backends, [on_day(log, "late", "a", 46)])
    assert len(merged - listed()) == 1
    maintained(backends)

    later = datetime.now(UTC) + timedelta(seconds=backends.settings.export_grace_seconds + 1)
    with time_machine.travel(later):
        assert maintained(reconfigured(export_grace_seconds=0))["snapshots_expired"] == 5
    table = table_of(backends)
    assert len(table.snapshots()) == 1
    avro = {backends.lake.url(key) for key in keys(backends.lake, f"iceberg/{ORDERS}/") if key.endswith(".avro")}
    assert avro == {table.current_snapshot().manifest_list, *listed()}
    assert_equals_export(backends)


def test_redshifts_files_on_s3_are_registered_in_postgresql_and_then_in_glue(production, state_url, aws_endpoint):
    if not aws_endpoint:
        pytest.skip("It would change the account's own database `curated`.")
    log, s3 = Binlog(), {"s3.endpoint": aws_endpoint, "s3.region": "us-east-1"}
    register(production, STORES)
    readers = {state_url: {"uri": state_url.replace("://", "+psycopg2://", 1)}, "glue://": {"type": "glue"}}
    for count, (url, where) in enumerate(readers.items(), 1):
        feed(reconfigured(iceberg_catalog_url=url), [on_day(log, f"o{count}", "a", count)])
        with closing(load_catalog("kds", **where, **s3)) as catalog:
            rows = catalog.load_table(f"curated.{ORDERS}").scan().to_arrow().sort_by("order_guid")
            for name in catalog.list_tables("curated"):
                catalog.drop_table(name)
        assert rows.to_pylist() == [row for _, row in exported(production, ORDERS)]
        assert (len(rows), rows.schema.field("created_at_local").type) == (count, pa.timestamp("us"))


def test_nothing_imports_pyiceberg_without_the_setting():
    modules = (
        "kds_cdc.scheduling.sweep, kds_cdc.operations.housekeeping.iceberg, kds_cdc.operations.proof.checks.export"
    )
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'pyiceberg' not in sys.modules"], check=True)
