import json
import random
from datetime import timedelta
from itertools import product

import dagster as dg
import polars as pl
import pytest
from sqlalchemy import update

from kds_cdc.backends import Backends
from kds_cdc.backends.state.tables import batches
from kds_cdc.catalog.batches import Layer, now, unobserved
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.catalog.tenants import Details
from kds_cdc.definitions import defs
from kds_cdc.layers.landing_raw.landing import land
from kds_cdc.layers.tenant_raw import promotion
from kds_cdc.operations.proof.checks import row_histories
from kds_cdc.operations.proof.verify import CHECKS
from kds_cdc.orchestration import checks
from kds_cdc.orchestration.partitions import add_partitions
from kds_cdc.scheduling.replay import replay
from kds_cdc.scheduling.sweep import sweep
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import NAMES, capture, feed, load, register, scrambled
from kds_cdc_tests.commands import kds, kds_json
from kds_cdc_tests.proof.support import SERVICE, failed_checks, histories, next_event, payload
from kds_cdc_tests.truth import execute

ORDER = next(iter(SERVICE.truth("orders").values()))
OTHER_STORE = min(SERVICE.companies.keys() - {ORDER["store_guid"]})
ITEM = next(iter(SERVICE.truth("items")))


def promote(backends, bodies):
    land(backends, Messages(bodies, Origin.FILE, "test"))
    promotion.promote(backends, unobserved)


@pytest.mark.parametrize("name", NAMES)
def test_no_capture_seems_to_have_lost_an_event(backends, name):
    recorded = capture(name)
    register(backends, recorded.companies)
    for part in scrambled(recorded.bodies, 2):
        promote(backends, part)
    verdict = next(check for check in CHECKS if check.name == "before_images_follow").run(backends)
    assert (verdict.named, verdict.checked > 50) == ([], True)


def test_removed_events_are_exposed_and_block_nothing(backends):
    rows = [(guid, own) for table in ("orders", "item_bumps") for guid, own in histories(table).items()]
    removable = [
        (guid, own[1])
        for guid, own in rows
        if [payload(one)["op"] for one in own[:3]] in (list("cuu"), list("cud"), list("cdc"))
    ]
    lost = dict(random.Random(1).sample(removable, 15))
    register(backends, SERVICE.companies)
    feed(backends, [body for body in SERVICE.bodies if body not in lost.values()])
    found = kds_json("verify", status=1)
    (failed,) = [check for check in found["checks"] if not check["passed"]]
    assert sorted(fault["where"].split()[1] for fault in failed["named"]) == sorted(lost)

    feed(backends, list(lost.values()))
    assert replay(backends, Layer.LANDING_RAW, unobserved) == {}
    assert "FAILED" not in kds("verify").stdout


def test_a_loss_shows_across_a_schema_change(backends):
    evolve = capture("evolve")

    def schema(body):
        return json.loads(body)["schema"]

    guid, own = next(
        (guid, own)
        for guid, own in histories("orders", evolve.bodies).items()
        if len(own) > 2 and schema(own[0]) == schema(own[1]) != schema(own[2])
    )
    register(backends, evolve.companies)
    promote(backends, [body for body in evolve.bodies if body != own[1]])
    (fault,) = failed_checks(backends, "before_images_follow")["before_images_follow"]
    assert fault.startswith(f"orders {guid} lacks a change to ")


def test_a_loss_in_the_last_column_shows_however_the_message_is_spelled(backends):
    first = next(iter(histories("orders").values()))[0]
    spellings = {
        "accents": ({"server_name": "Zoë 辣" * 9}, (",", ":")),
        "after": ({"after": 1}, (",", ":")),
        "source": ({"source": {"after": 1}}, (",", ":")),
        "spaces": ({}, (", ", ": ")),
    }
    bodies = []
    for (name, (columns, separators)), steps in product(spellings.items(), ([1, 2, 3], [1, 3])):
        history = [next_event(first, op="c", guid=f"{name}-{len(steps)}", **columns, last=0)]
        for step in (1, 2, 3):
            history.append(next_event(history[-1], last=step))
        bodies += (json.dumps(payload(history[at]), separators=separators, ensure_ascii=False) for at in (0, *steps))
    register(backends, SERVICE.companies)
    promote(backends, [body.encode() for body in bodies])
    faults = failed_checks(backends, "before_images_follow")["before_images_follow"]
    assert [fault.partition(" between")[0] for fault in faults] == [
        f"orders {name}-2 lacks a change to last" for name in spellings
    ]


def test_an_ordinary_stream_is_checked_without_decoding_a_message(service, monkeypatch):
    monkeypatch.delattr(row_histories, "read_envelope")
    assert failed_checks(service, "before_images_follow") == {}


def test_every_check_passes_on_redshift_and_sees_a_changed_value(production):
    load(production, "edges")
    assert failed_checks(production) == {}
    execute(production, "UPDATE curated.customers SET zip = 'x'")
    assert failed_checks(production, "export_equals_curated")


def test_work_in_progress_is_no_fault(service):
    moved = next_event(histories("orders")[ORDER["guid"]][-1], store_guid=OTHER_STORE)
    promote(service, [moved])
    for layers, tenants in (
        (Layer.TENANT_RAW.below, [OTHER_STORE]),
        (Layer.TENANT_RAW.below[:2], None),
        ([Layer.CURATED], None),
    ):
        assert sweep(service, unobserved, layers=layers, tenants=tenants) == {}
        assert failed_checks(service, "keys_are_unique", "rows_are_in_their_tenants", "export_equals_curated") == {}


@pytest.mark.parametrize(
    ("check", "fault", "statement"),
    [
        (
            "keys_are_unique",
            "is there 2 times",
            "INSERT INTO staging.kds_items SELECT * FROM staging.kds_items LIMIT 1",
        ),
        (
            "keys_are_unique",
            "is there 2 times",
            "INSERT INTO curated.customers SELECT * FROM curated.customers LIMIT 1",
        ),
        (
            "keys_are_unique",
            "is also in",
            "INSERT INTO staging.kds_orders SELECT * REPLACE ('x' AS tenant_id) FROM staging.kds_orders LIMIT 1",
        ),
        ("rows_are_in_their_tenants", "against the mapping", "UPDATE curated.kitchen_orders SET company_id = 'rival'"),
        (
            "rows_are_in_their_tenants",
            "names another store",
            f"UPDATE staging.kds_orders SET store_guid = 'x' WHERE _key = '{ORDER['guid']}'",
        ),
        (
            "rows_are_in_their_tenants",
            "belongs to",
            f"UPDATE staging.kds_items SET tenant_id = 'x' WHERE _key = '{ITEM}'",
        ),
        ("rows_are_in_their_tenants", "is not staged", f"DELETE FROM staging.kds_items WHERE _key = '{ITEM}'"),
        (
            "export_equals_curated",
            "has other values",
            f"UPDATE curated.kitchen_order_items SET quantity = 9.5 WHERE item_guid = '{ITEM}'",
        ),
    ],
)
def test_a_fault_in_the_warehouse_fails_its_check(service, check, fault, statement):
    execute(service, statement)
    assert any(fault in one for one in failed_checks(service, check)[check])


def test_each_kind_of_damage_to_the_export_is_found_and_a_replay_mends_it(service):
    lake = service.settings.home / "lake"
    files = sorted(lake.glob("curated/*/*/entity=kitchen_orders/**/*.parquet"))
    files[0].unlink()
    files[1].write_bytes(b"rubbish")
    pl.read_parquet(files[2], hive_partitioning=False)[1:].write_parquet(files[2])
    files[3].with_name("stray.parquet").write_bytes(files[3].read_bytes())
    items = sorted(lake.glob("curated/*/*/entity=kitchen_order_items/**/*.parquet"))
    pl.read_parquet(items[0], hive_partitioning=False).with_columns(extra=1).write_parquet(items[0])
    pl.read_parquet(items[2], hive_partitioning=False).drop("quantity").write_parquet(items[2])
    min(lake.glob("current/entity=customers/**/symlink.txt")).unlink()
    faults = failed_checks(service, "export_equals_curated")["export_equals_curated"]
    kinds = ("missing", "damaged", "where curated has", "no pointer names", "that curated lacks")
    assert (len(faults), [sum(kind in one for one in faults) for kind in kinds]) == (7, [1, 2, 1, 2, 1])
    assert replay(service, Layer.CURATED, unobserved) == {}
    assert failed_checks(service, "export_equals_curated") == {}


def test_one_stale_tenant_is_found_unless_it_is_paused(service):
    promote(service, [next_event(histories("orders")[ORDER["guid"]][-1], done=7)])
    assert failed_checks(service, "no_tenant_is_stale") == {}
    service.state.database.execute(update(batches).values(landed_at=now() - timedelta(hours=1)))
    (verdict,) = kds_json("verify", "--check", "no_tenant_is_stale", status=1)["checks"]
    assert [fault["tenant_id"] for fault in verdict["named"]] == [ORDER["store_guid"]]
    service.state.tenants.set_details({ORDER["store_guid"]: Details("Harbor")})
    assert "Harbor" in kds("verify", "--check", verdict["name"], status=1).stdout
    service.state.tenants.set_paused([ORDER["store_guid"]], paused=True)
    assert failed_checks(service, "no_tenant_is_stale") == {}


def test_dagster_runs_the_checks_on_their_own_and_never_with_the_data(service):
    service.state.counters.add("promoted", -1)
    with dg.DagsterInstance.ephemeral() as instance:
        (request,) = checks.verify_daily.evaluate_tick(dg.build_schedule_context(instance)).run_requests
        result = defs.resolve_job_def("verify").execute_in_process(request.run_config, instance)
        verdicts = {(one.asset_key.path[0], one.check_name): one.passed for one in result.get_asset_check_evaluations()}
        assert verdicts == {(check.layer, check.name): check.name != "outcomes_add_up" for check in CHECKS}

        add_partitions(instance, SERVICE.companies)
        everything = defs.resolve_implicit_global_asset_job_def()
        result = everything.execute_in_process(
            instance=instance, partition_key=OTHER_STORE, asset_selection=[dg.AssetKey("staging")]
        )
        assert (result.success, result.get_asset_check_evaluations()) == (True, [])


def test_a_database_that_has_lost_its_rows_stops_its_tenants_until_a_replay(service):
    before = sorted(found.key for found in service.lake.walk(["curated/"]))
    (service.settings.home / "warehouse" / "kds.duckdb").unlink()
    backends = Backends(Settings.load())
    promote(backends, [next_event(histories("orders")[ORDER["guid"]][-1], done=7)])
    assert "replay --from tenant_raw" in sweep(backends, unobserved)[ORDER["store_guid"]]
    assert sorted(found.key for found in service.lake.walk(["curated/"])) == before
    assert replay(backends, Layer.TENANT_RAW, unobserved) == {}
    assert failed_checks(backends, "export_equals_curated", "no_tenant_is_stale") == {}
