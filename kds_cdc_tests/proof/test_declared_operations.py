"""The operations, on tables with integer and composite keys and on carried columns."""

import io
import shlex

import polars as pl
import pytest

from kds_cdc.catalog.batches import Layer
from kds_cdc.orchestration import catalog
from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.commands import kds, kds_json
from kds_cdc_tests.proof.declared import DAY, STORES, declare
from kds_cdc_tests.proof.support import failed_checks, write_extracts
from kds_cdc_tests.source.binlog import Binlog
from kds_cdc_tests.source.support import staged

CARRIED = 'carried_columns = ["orders.total"]'
LATER = "2027-01-01T00:00Z"
SOURCE = {
    "payments": [{"id": 7, "order_guid": "o", "Amount": 5}],
    "refunds": [{"payment_id": 7, "line": 1, "note": "cold"}, {"payment_id": 7, "line": 2, "note": "late"}],
    "visits": [{"id": 7, "Site No": 12, "note": "first"}],
    "shifts": [{"tenant_id": "A", "day": "1970-01-03", "staff": 3}],
}


def story(log):
    rows = SOURCE | {"shifts": [SOURCE["shifts"][0] | {"day": 2}]}
    return [log.order("o", total=5), *(log.send(name, row, "c", DAY) for name, own in rows.items() for row in own)]


@pytest.fixture
def log():
    return Binlog(ms=1_700_000_000_000)


@pytest.fixture
def loaded(home, log):
    backends = declare(home, above=CARRIED)
    register(backends, STORES)
    feed(backends, story(log))
    return backends


def test_trace_follows_integer_and_composite_keys_up_to_a_deleted_ancestor(loaded, log):
    found = kds_json("trace", "7", "--table", "visits")
    assert (found["verdict"], found["tenant"]["tenant_id"], len(found["messages"])) == ("exported", "12", 1)
    assert "--table" in kds_json("trace", "7")["notes"][0]
    assert kds_json("trace", "A,1970-01-03")["verdict"] == "exported"
    assert "payment_id,line" in kds_json("trace", "7", "--table", "refunds")["why"]

    feed(loaded, [log.order("o", is_deleted=1), b'{"cut off": 99'])
    assert kds_json("trace", "99")["verdict"] == "never_seen"
    found, path = kds_json("trace", "7,2"), []
    while found["next_command"]:
        found = kds_json(*(word for word in shlex.split(found["next_command"])[1:] if word != "--"))
        path.append((found["table"], found["verdict"]))
    assert path == [("payments", "deleted"), ("orders", "deleted")]


def test_reconcile_and_repair_work_by_the_declared_key(loaded, tmp_path):
    folder = write_extracts(tmp_path / "source", **SOURCE)
    equal = {name: one["equal"] for name, one in kds_json("reconcile", folder)["tables"].items()}
    assert equal == {name: len(rows) for name, rows in SOURCE.items()}
    (folder / "refunds.ndjson").unlink()
    (folder / "refunds.csv").write_text("Payment Id,Line,Note\n7.0,1,warm\n7,3,new\n")
    (folder / "shifts.ndjson").write_text('{"tenant_id": "A", "day": "1970/01/03", "staff": 4}')
    tables = kds_json("reconcile", folder, status=1)["tables"]
    named = [[row["guid"] for row in tables["refunds"][kind]["named"]] for kind in ("missing", "extra", "differing")]
    assert (named, tables["shifts"]["differing_columns"]) == ([["7,3"], ["7,2"], ["7,1"]], {"staff": 1})

    kds("baseline", folder, "--repair", "--taken-at", LATER)
    assert staged(loaded, "refunds", "note") == {"7,1": "warm", "7,3": "new"}
    kds("reconcile", folder)
    assert failed_checks(loaded) == {}


def test_a_baseline_of_a_table_that_the_feed_has_not_shown_gets_the_feeds_keys_and_types(home, log, tmp_path):
    backends = declare(home)
    register(backends, STORES)
    kds("baseline", write_extracts(tmp_path / "source", orders=[{"guid": "o", "store_guid": "a"}], **SOURCE))
    feed(backends, story(log))
    assert staged(backends, "payments", "id") == {"7": 7}
    assert [list(staged(backends, name)) for name in ("shifts", "visits")] == [["a,1970-01-03"], ["7"]]


@pytest.mark.parametrize(
    ("row", "error"),
    [({"payment_id": 7}, "no column line"), ({"payment_id": 7, "line": None}, "row 1: there is no payment_id or line")],
)
def test_an_extract_needs_every_part_of_the_key(home, tmp_path, row, error):
    declare(home)
    assert error in kds("baseline", write_extracts(tmp_path / "source", refunds=[row]), status=1).stderr


def test_every_command_works_between_a_declaration_and_the_next_sweep(any_backends, home, log, tmp_path):
    register(any_backends, STORES)
    feed(any_backends, story(log))
    assert kds_json("trace", "7")["next_command"] == kds_json("status")["next_command"] == "kds-cdc tables"
    backends, folder = declare(home, above=CARRIED), write_extracts(tmp_path / "source", **SOURCE)
    assert failed_checks(backends) == {}
    assert kds_json("reconcile", folder, status=1)["tables"]["refunds"]["missing"]["count"] == 2
    assert kds_json("trace", "7", "--table", "payments")["verdict"] == "pending"
    assert kds_json("status")["backfilling"] == sorted(SOURCE)
    assert "A backfill is under way" in kds("status").stdout
    assert kds_json("schema")["columns"]["payments"] == {}
    assert "`payments`" in kds("athena").stdout

    feed(backends, [])
    assert (failed_checks(backends), kds_json("status")["backfilling"]) == ({}, [])
    kds("reconcile", folder)


def test_verify_passes_while_a_paused_tenant_waits_for_a_carried_column(backends, home, log):
    register(backends, STORES)
    feed(backends, [log.order("o", total=5), log.order("p", "b", total=6)])
    backends.state.tenants.set_paused(["b"], paused=True)
    feed(backends := declare(home, "", CARRIED), [])
    assert failed_checks(backends) == {}


@pytest.mark.parametrize(
    ("table", "change", "fault"),
    [
        ("kitchen_orders", {"total": 6}, "has other values"),
        ("payments", {"Amount": 6}, "has other values"),
        ("refunds", {"left_over": 6}, "a column that curated lacks"),
    ],
)
def test_verify_compares_the_sources_columns_in_the_export(loaded, home, table, change, fault):
    (file,) = home.glob(f"lake/curated/*/*/entity={table}/**/*.parquet")
    pl.read_parquet(io.BytesIO(file.read_bytes())).with_columns(**change).write_parquet(file)
    (named,) = failed_checks(loaded)["export_equals_curated"]
    assert named.startswith(table) and fault in named


def test_verify_reads_a_store_column_of_any_name_and_type(loaded):
    with loaded.warehouse.write("kds") as session:
        session.execute('UPDATE staging.kds_visits SET "Site No" = 13')
        session.execute("UPDATE staging.kds_shifts SET _source_column_tenant_id = 'b'")
    assert sorted(failed_checks(loaded)["rows_are_in_their_tenants"]) == [
        "staging.kds_shifts a,1970-01-03 names another store",
        "staging.kds_visits 7 names another store",
    ]


def test_athena_and_schema_show_carried_and_declared_columns(loaded):
    printed = kds("athena", "--replace")
    statements = printed.stdout.split(";\n")
    created = {one.split("`")[3]: one for one in statements if "CREATE EXTERNAL" in one}
    assert "`total` int" in created["kitchen_orders"] and "`amount` int" in created["payments"]
    assert "`day` date" in created["shifts"] and "`_source_column_tenant_id` string" in created["shifts"]
    assert statements[statements.index(created["refunds"]) - 1].strip() == "DROP TABLE IF EXISTS `kds_cdc`.`refunds`"
    assert "visits.Site No" in printed.stderr and "DROP" not in kds("athena").stdout
    assert kds_json("schema")["carried"]["orders"] == {"total": "curated.kitchen_orders.total"}


def test_dagsters_catalog_follows_the_settings_and_outlives_wrong_ones(home):
    declare(home, above=CARRIED)
    specs = catalog.specs()
    assert "history.kds_payments" in specs[Layer.STAGING].description
    assert "curated.refunds" in specs[Layer.CURATED].description
    columns = {one.name for one in specs[Layer.EXPORT].metadata["dagster/column_schema"].columns}
    assert columns >= {"kitchen_orders.total", "refunds.line", "refunds.is_deleted"}

    (home / "kds-cdc.toml").write_text("[tables.refunds]")
    described = catalog.specs()[Layer.CURATED].description
    assert "curated.kitchen_orders" in described and "refunds" not in described
