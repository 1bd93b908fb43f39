"""Dagster's storage stays bounded, and forgets a removed store."""

import time
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
import time_machine
from dagster._core.definitions.run_request import InstigatorType
from dagster._core.scheduler.instigation import TickData, TickStatus

from kds_cdc.backends import Backends
from kds_cdc.backends.state import tables
from kds_cdc.catalog.batches import TENANT_LAYERS, Layer, unobserved
from kds_cdc.catalog.tenants import Details
from kds_cdc.definitions import defs
from kds_cdc.errors import KdsError
from kds_cdc.operations.housekeeping.tasks import TASKS
from kds_cdc.orchestration import findings
from kds_cdc.orchestration.lineage import History
from kds_cdc.orchestration.partitions import HOURS, TENANTS
from kds_cdc.orchestration.runs import run_here
from kds_cdc.orchestration.upkeep import DAILY_HOUR, hourly_housekeeping, keep_house
from kds_cdc.scheduling.sweep import sweep
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import register
from kds_cdc_tests.commands import kds, kds_json
from kds_cdc_tests.operating.support import STORES, only_land
from kds_cdc_tests.orchestration.support import damaged_raw, materializations, run_job
from kds_cdc_tests.source.binlog import Binlog
from kds_cdc_tests.source.support import promote


def statuses(instance):
    """As the UI works them out when it has no cache."""
    assets = [dg.AssetKey(layer.value) for layer in TENANT_LAYERS]
    for asset in assets:
        instance.wipe_asset_cached_status([asset])
    found = [instance.get_status_by_partition(asset, list(STORES), TENANTS) for asset in assets]
    return [{store: status.value for store, status in one.items()} for one in found]


def remove(backends, store):
    backends.state.database.upsert(tables.removed_stores, [{"tenant_id": store, "locations": []}])


def test_pruning_keeps_each_partitions_status_and_a_removal_leaves_no_name(any_instance, home, monkeypatch):
    instance, backends, log = any_instance, Backends(Settings.load()), Binlog()
    register(backends, STORES)
    backends.state.tenants.set_details({"b": Details("Harborside")})
    for _ in range(2):
        only_land(backends, [log.order("o1"), log.order("o2", "b")])
        kds("run")
    promote(backends, [log.order("o2", "b")])
    with damaged_raw(home, "b"):
        kds("run", status=1)
    monkeypatch.setenv("KDS_CDC_DAGSTER_HISTORY_DAYS", "0")

    before, runs = statuses(instance), instance.get_run_ids()
    assert before[-1] == {"a": "MATERIALIZED", "b": "FAILED"}
    newest = {
        (layer, layer != "landing_raw" and key): (layer, key, data) for layer, key, data in materializations(instance)
    }
    wanted = {"dagster": {"asset_events_deleted": 13, "runs_deleted": 1}}
    assert kds_json("housekeeping", "--only", "dagster", "--dry-run")["tasks"] == wanted
    assert instance.get_run_ids() == runs
    assert kds_json("housekeeping", "--only", "dagster")["tasks"] == wanted
    assert (statuses(instance), instance.get_run_ids()) == (before, runs[:2])
    assert sorted(materializations(instance)) == sorted(newest.values())
    assert not list(home.glob(f"dagster/**/{runs[2]}*"))

    findings.show_findings(backends, instance)
    remove(backends, "b")
    kds("housekeeping", "--only", "ledgers")
    assert instance.get_dynamic_partitions(TENANTS.name) == ["a"]
    assert {key for layer, key, _ in materializations(instance) if layer != "landing_raw"} == {"a"}
    assert instance.get_latest_materialization_event(dg.AssetKey("export")).dagster_event.partition == "a"
    assert "Harborside" not in "".join(dg.serialize_value(one) for run in runs[:2] for one in instance.all_logs(run))
    assert not [path for path in home.glob("dagster/**/*") if path.is_file() and b"Harborside" in path.read_bytes()]


def test_a_store_that_is_removed_during_a_run_is_neither_added_nor_recorded(backends, instance):
    def work():
        sweep(backends, unobserved, layers=[Layer.TENANT_RAW])
        remove(backends, "b")
        backends.state.database.execute(tables.tenants.delete().where(tables.tenants.c.tenant_id == "b"))
        return {"b": "It is gone."}

    register(backends, STORES)
    only_land(backends, [Binlog().order("o1"), Binlog().order("o2", "b")])
    assert run_here(backends, "run", lambda _: work()) == {"b": "It is gone."}
    assert instance.get_dynamic_partitions(TENANTS.name) == ["a"]
    assert not [one for one in instance.all_logs(instance.get_run_ids()[0]) if one.dagster_event.partition == "b"]


def test_old_hours_ticks_and_verdicts_go_though_a_task_fails(backends, instance, monkeypatch):
    def fail(chore):
        raise KdsError("The lake is down.")

    start = datetime.now(UTC)
    for day in range(20):
        with time_machine.travel(start + timedelta(days=day)):
            only_land(backends, [b"not json"])
            History(backends, instance).record()
            instance.report_runless_asset_event(dg.AssetCheckEvaluation(dg.AssetKey("export"), "status", passed=True))
            kind, status = InstigatorType.SCHEDULE, TickStatus.SKIPPED
            instance.create_tick(TickData("origin", "schedule", kind, status, time.time(), selector_id="selector"))
    monkeypatch.setitem(TASKS, "ledgers", fail)
    with time_machine.travel(start + timedelta(days=19.5)), pytest.raises(KdsError):
        keep_house(backends, instance, ["ledgers", "dagster"], dry_run=False)
    hours = instance.get_dynamic_partitions(HOURS.name)
    assert hours == [key for _, key, _ in materializations(instance)]
    verdicts = instance.event_log_storage.get_asset_check_execution_history(findings.STATUS_CHECK.key, 100)
    assert len(hours) == len(verdicts) == len(instance.get_ticks("origin", "selector")) == 14


def test_the_schedule_runs_by_default_and_its_runs_succeed(backends, instance):
    assert defs.resolve_schedule_def(hourly_housekeeping.name).default_status is dg.DefaultScheduleStatus.RUNNING
    for hour, tasks in ((DAILY_HOUR + 1, {*TASKS} - {"orphans", "warehouse"}), (DAILY_HOUR, {*TASKS, "dagster"})):
        context = dg.build_schedule_context(scheduled_execution_time=datetime(2027, 1, 1, hour, 17, tzinfo=UTC))
        run = run_job(instance, "housekeeping", hourly_housekeeping(context).run_config)
        (output,) = (event for event in run.all_events if event.is_successful_output)
        assert set(output.step_output_data.metadata) == tasks
