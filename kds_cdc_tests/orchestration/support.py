"""A small installation for the tests of the Dagster layer and the commands."""

import csv
import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import dagster as dg

from kds_cdc.catalog.batches import TENANT_LAYERS
from kds_cdc.orchestration.partitions import TENANTS
from kds_cdc_tests.commands import kds

ROOT = Path(__file__).parents[2]
CAPTURE = ROOT / "fixtures/captures/service"
EVENTS = CAPTURE / "events.ndjson.gz"
SHEET = CAPTURE / "tenants.csv"
STORES = sorted(row["store_guid"] for row in csv.DictReader(SHEET.read_text().splitlines()))
LAYER_NAMES = [layer.value for layer in TENANT_LAYERS]
BIN = Path(sys.executable).parent


def program(name, *args, **options):
    """Run one of the environment's programs, which must succeed."""
    done = subprocess.run([BIN / name, *map(str, args)], capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def select(sql, *options):
    return [json.loads(line) for line in kds("query", "--format", "ndjson", *options, sql).stdout.splitlines()]


def true_orders():
    """The tenant of each order that is live in the source."""
    rows = map(json.loads, (CAPTURE / "truth/orders.ndjson").read_text().splitlines())
    return {row["guid"].lower(): row["store_guid"].lower() for row in rows if not row["is_deleted"]}


def curated_orders(*options):
    rows = select("SELECT order_guid, tenant_id FROM curated.kitchen_orders WHERE NOT is_deleted", *options)
    return {row["order_guid"].lower(): row["tenant_id"] for row in rows}


def materializations(instance, run_id=None):
    """`(layer, partition, metadata)` for each one, oldest first."""
    found = []
    for layer in ["landing_raw", *LAYER_NAMES]:
        for record in instance.fetch_materializations(dg.AssetKey(layer), limit=1000, ascending=True).records:
            if run_id in (None, record.run_id):
                metadata = {name: entry.value for name, entry in record.asset_materialization.metadata.items()}
                found.append((layer, record.partition_key, metadata))
    return found


def red_partitions(instance):
    return {
        (layer, store)
        for layer in LAYER_NAMES
        for store, status in (instance.get_status_by_partition(dg.AssetKey(layer), STORES, TENANTS) or {}).items()
        if status and status.value == "FAILED"
    }


@contextmanager
def damaged_raw(home, store):
    """One tenant's RAW objects hold rubbish for a while."""
    saved = {path: path.read_bytes() for path in home.glob(f"lake/raw/*/tenant_id={store}/**/*") if path.is_file()}
    assert saved
    for path in saved:
        path.write_bytes(b"rubbish")
    yield
    for path, data in saved.items():
        path.write_bytes(data)
