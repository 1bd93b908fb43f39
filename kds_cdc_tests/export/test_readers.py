"""What the export's readers find after a failure, a move or a removal, and with ids that look like numbers."""

import re
import shutil
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import kds_cdc
from kds_cdc.backends.objects import parquet
from kds_cdc.backends.objects.local import LocalStore
from kds_cdc.catalog.batches import unobserved
from kds_cdc.errors import UnavailableError
from kds_cdc.operations.privacy import removal
from kds_cdc.operations.tenants import move
from kds_cdc.scheduling.sweep import sweep
from kds_cdc.support import iceberg
from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.export.support import ORDERS, table_of
from kds_cdc_tests.operating.support import STORES, keys, only_land
from kds_cdc_tests.source.binlog import Binlog
from kds_cdc_tests.source.support import reconfigured
from kds_cdc_tests.warehouse.support import CREATED, DAY


@pytest.mark.parametrize(("step", "new_day"), [(1, "2026-06-13"), (-1, "2026-06-11")])
def test_scan_finds_a_row_once_if_its_export_failed_between_its_two_days(backends, monkeypatch, step, new_day):
    def days(**options):
        return [str(day) for day in kds_cdc.scan(ORDERS, **options).collect()["dt"]]

    def only_the_first(store, swaps):
        swap(store, swaps[:1])
        raise UnavailableError("The lake is down.")

    swap, order = LocalStore.swap, partial(Binlog().order, "o1")
    register(backends, STORES)
    feed(backends, [order(create_local_time=CREATED)])
    only_land(backends, [order(create_local_time=CREATED + step * DAY)])
    monkeypatch.setattr(LocalStore, "swap", only_the_first)
    with pytest.raises(UnavailableError):
        sweep(backends, unobserved)
    assert days() == [new_day]
    assert days(until="2026-06-12") == ([new_day] if step < 0 else [])


def test_a_home_can_move_before_its_iceberg_tables_have_a_snapshot(backends, home, tmp_path):
    register(backends, STORES)
    feed(backends, [Binlog().order("o1")])
    iceberg.prepare(reconfigured(iceberg_catalog_url="sqlite://"))
    shutil.move(home, tmp_path / "moved")
    iceberg.catch_up(moved := reconfigured(home=tmp_path / "moved", iceberg_catalog_url="sqlite://"))
    assert table_of(moved).scan().to_arrow()["order_guid"].to_pylist() == ["o1"]
    assert not home.exists()


def test_a_removal_takes_the_files_that_a_move_has_left_for_icebergs_readers(home):
    register(backends := reconfigured(iceberg_catalog_url="sqlite://"), STORES)
    feed(backends, [Binlog().order("o1", "a")])
    assert move.move(backends, move.target(backends, "a", "east", None), unobserved) == {}
    assert removal.remove(backends, removal.plan(backends, "a"), unobserved, "closed") == {}
    assert [key for key in keys(backends.lake) if "/tenant_id=a/" in key] == []


def test_the_manuals_hive_dataset_opens_with_ids_that_are_all_digits(backends, home, capsys):
    register(backends, {"17": "007"})
    feed(backends, [Binlog().order("o1", "17")])
    manual = Path(__file__).parents[2].joinpath("docs", "reading.md").read_text("utf-8")
    (example,) = (code for code in re.findall(r"```python\n(.*?)```", manual, re.DOTALL) if "ds.dataset" in code)
    exec(example.replace(".kds-cdc/demo", str(home)), {})
    assert capsys.readouterr().out == "1\n"


def test_files_for_warehouses_have_the_data_pages_that_redshift_writes_itself():
    """Version 2 pages show in a boolean column, whose values they encode as runs."""
    (file,) = parquet.encode_groups(pa.table({"group": ["a"], "flag": [True]}), ["group"])
    assert "PLAIN" in pq.read_metadata(pa.BufferReader(file.data)).row_group(0).column(1).encodings
