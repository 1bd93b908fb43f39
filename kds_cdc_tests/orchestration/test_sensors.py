import shutil
import subprocess
import sys
import time
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import dagster as dg
import psutil
import pytest
import time_machine
import yaml
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin

from kds_cdc.catalog.batches import Layer, unobserved
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.definitions import defs
from kds_cdc.errors import UnavailableError
from kds_cdc.layers.landing_raw.landing import land
from kds_cdc.orchestration import jobs, liveness, sensors
from kds_cdc.scheduling import sweep as sweep_module
from kds_cdc.scheduling.sweep import sweep
from kds_cdc_tests.captures import register
from kds_cdc_tests.operating.support import only_land
from kds_cdc_tests.orchestration.support import (
    EVENTS,
    ROOT,
    STORES,
    curated_orders,
    damaged_raw,
    eventually,
    materializations,
    red_partitions,
    true_orders,
)
from kds_cdc_tests.source.binlog import Binlog

Status = dg.DagsterRunStatus


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setenv("KDS_CDC_BATCH_SECONDS", "0")
    monkeypatch.setattr("kds_cdc.backends.queue.inbox.SETTLE_SECONDS", 0)
    monkeypatch.setattr(sensors, "DRAIN_SECONDS", 1)
    monkeypatch.setattr(jobs, "IDLE_SECONDS", 0.1)
    monkeypatch.setattr(jobs, "POLL_SECONDS", 0.1)


def tick(sensor, instance, *, preview=False):
    started = None if preview else time.time()
    with dg.build_sensor_context(
        instance, definitions=defs, resources=defs.resources, last_sensor_start_time=started
    ) as context:
        return sensor.evaluate_tick(context)


def requests(instance):
    return tick(sensors.start_sweeps, instance).run_requests


def execute(instance, request):
    job = defs.resolve_job_def("sweep")
    return job.execute_in_process(request.run_config, instance, tags=request.tags, raise_on_error=False)


def unfinished_sweep(instance, status, process=None):
    tags = {liveness.SHARD_TAG: "0"} | ({liveness.PROCESS_TAG: process} if process else {})
    origin = RemoteJobOrigin(RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("location"), "repository"), "sweep")
    job = defs.resolve_job_def("sweep")
    run = instance.create_run_for_job(job, tags=tags, status=status, remote_job_origin=origin)
    if status is Status.STARTED:
        instance.report_dagster_event(dg.DagsterEvent("PIPELINE_START", "sweep"), run.run_id)
    return run


def later(monkeypatch, seconds=3600, modules=(sensors, liveness)):
    for module in modules:
        monkeypatch.setattr(module, "time", SimpleNamespace(time=lambda: time.time() + seconds))


def test_the_sensors_run_by_default():
    assert {sensor.default_status for sensor in defs.sensors} == {dg.DefaultSensorStatus.RUNNING}


def test_production_leaves_the_queue_to_the_intake_service(home, backends):
    (home / "inbox").mkdir(parents=True)
    shutil.copy2(EVENTS, home / "inbox")
    config = yaml.safe_load((ROOT / "deploy/dagster.yaml").read_text())
    del config["storage"]
    (home / "dagster.yaml").write_text(yaml.safe_dump(config))
    with dg.DagsterInstance.from_config(str(home)) as instance:
        assert "kds-cdc intake" in tick(sensors.drain_queue, instance).skip_message
    assert backends.state.outcomes()["landed"] == 0


def test_a_preview_leaves_the_queue_alone_and_a_tick_drains_it(home, backends, instance):
    (home / "inbox").mkdir()
    shutil.copy2(EVENTS, home / "inbox")
    tick(sensors.drain_queue, instance, preview=True)
    assert backends.state.outcomes()["landed"] == 0
    assert (home / "inbox" / EVENTS.name).exists()
    tick(sensors.drain_queue, instance)
    assert [(layer, data["rows"]) for layer, _, data in materializations(instance)] == [("landing_raw", 2072)]


def test_the_sensor_adds_partitions_that_are_missing(backends, instance):
    backends.state.tenants.register([Tenant("new-store", "company", "kds")])
    result = tick(sensors.start_sweeps, instance)
    assert [request.partition_keys for request in result.dynamic_partitions_requests] == [["new-store"]]


def test_sweeps_over_shards_finish_the_work_and_then_stop(landed, instance, monkeypatch):
    monkeypatch.setenv("KDS_CDC_SWEEP_SHARDS", "2")
    for _ in range(3):
        due = requests(instance)
        assert len(due) <= 2
        assert all(execute(instance, request).success for request in due)
    assert due == []
    assert curated_orders() == true_orders()


def test_each_tick_is_one_run_and_the_export_needs_none_of_its_own(backends, instance, monkeypatch):
    monkeypatch.setenv("KDS_CDC_BATCH_SECONDS", "300")
    monkeypatch.setenv("KDS_CDC_EXPORT_SECONDS", "600")
    register(backends, {"a": "north", "b": "south"})
    log, start, minutes = Binlog(), datetime.now(UTC), []
    for minute in range(14):
        with time_machine.travel(start + timedelta(seconds=61 * minute)):
            only_land(backends, [log.order(f"o{minute}", "ab"[minute % 2])])
            while due := requests(instance):
                assert execute(instance, *due).success
                minutes.append(minute)
    assert minutes == [0, 6, 12]  # the first is for the new tenants
    assert {key for layer, key, _ in materializations(instance) if layer == "export"} == {"a", "b"}


def test_a_failed_tenant_turns_red_and_is_retried_after_a_pause(landed, backends, home, instance, monkeypatch):
    sweep(backends, unobserved, layers=[Layer.TENANT_RAW])
    with damaged_raw(home, STORES[0]):
        assert not execute(instance, *requests(instance)).success
    assert {store for _, store in red_partitions(instance)} == {STORES[0]}
    assert requests(instance) == []
    monkeypatch.setattr(sensors, "now", lambda: backends.state.tenants.failing()[STORES[0]].retry_at)
    assert execute(instance, *requests(instance)).success
    assert red_partitions(instance) == set()
    assert curated_orders() == true_orders()


def test_a_queued_sweep_is_never_joined_by_another(landed, instance, monkeypatch):
    unfinished_sweep(instance, Status.QUEUED)
    later(monkeypatch)
    assert requests(instance) == []


def test_a_running_sweep_has_a_whole_tick_to_itself_unless_it_falls_silent(landed, instance, monkeypatch):
    monkeypatch.setenv("KDS_CDC_BATCH_SECONDS", "300")
    monkeypatch.setattr("kds_cdc.scheduling.sweep.due_shards", lambda backends: [0])
    unfinished_sweep(instance, Status.STARTED, "elsewhere 1 0.0")
    later(monkeypatch, 250, [sensors])
    assert requests(instance) == []
    later(monkeypatch, 310, [sensors])
    assert len(requests(instance)) == 1
    later(monkeypatch, 70)
    assert len(requests(instance)) == 1


def test_a_running_sweep_is_relieved_though_it_has_taken_all_the_work(backends, instance, monkeypatch):
    unfinished_sweep(instance, Status.STARTED, "elsewhere 1 0.0")
    assert requests(instance) == []
    later(monkeypatch, jobs.RELIEF_SECONDS + 1, [sensors])
    assert len(requests(instance)) == 1


def test_a_running_sweep_leaves_the_shard_to_a_later_one_that_has_begun(backends, instance, monkeypatch):
    register(backends, {"a": "company"})
    log, sweeps, real = Binlog(), [], sweep_module.sweep

    def sweep_and_land(*arguments, **options):
        sweeps.append(real(*arguments, **options))
        land(backends, Messages([log.order(f"order-{len(sweeps)}")], Origin.FILE, "test"))
        if len(sweeps) == 2:
            unfinished_sweep(instance, Status.STARTED, process="elsewhere")
        return sweeps[-1]

    monkeypatch.setattr(jobs, "IDLE_SECONDS", 30)
    monkeypatch.setattr(sweep_module, "sweep", sweep_and_land)
    land(backends, Messages([log.order("first")], Origin.FILE, "test"))
    assert execute(instance, *requests(instance)).success
    assert (len(sweeps), backends.state.outcomes()["pending"]) == (2, 1)


def test_a_sweep_that_was_killed_holds_back_nothing_and_ends_as_failed(landed, instance):
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as process:
        run = unfinished_sweep(instance, Status.STARTED, liveness._identity(psutil.Process(process.pid)))
        tick(sensors.watch_health, instance)
        assert (requests(instance), instance.get_run_by_id(run.run_id).status) == ([], Status.STARTED)
        process.kill()
    assert len(requests(instance)) == 1
    tick(sensors.watch_health, instance)
    assert instance.get_run_by_id(run.run_id).status is Status.FAILURE


def test_a_run_elsewhere_fails_once_its_heartbeat_has_stopped_and_a_users_own_never(backends, instance, monkeypatch):
    ours = unfinished_sweep(instance, Status.STARTED, "elsewhere 1 0.0")
    theirs = instance.add_run(dg.DagsterRun("theirs", status=Status.STARTED))
    assert liveness.end_dead_runs(instance)
    later(monkeypatch)
    assert not liveness.end_dead_runs(instance)
    assert [instance.get_run_by_id(run.run_id).status for run in (ours, theirs)] == [Status.FAILURE, Status.STARTED]


def test_a_heartbeat_moves_a_runs_update_time(instance, monkeypatch):
    def updated_at():
        return instance.get_run_record_by_id(run.run_id).update_timestamp

    monkeypatch.setattr(liveness, "HEARTBEAT_SECONDS", 0.05)
    run = unfinished_sweep(instance, Status.STARTED)
    with liveness.heartbeat(instance, run):
        first = updated_at()
        eventually(lambda: updated_at() > first)


def test_an_outage_slows_the_sweeps_and_blames_no_tenant(landed, instance, monkeypatch):
    def outage(*args, **options):
        raise UnavailableError("The warehouse is down.")

    monkeypatch.setattr("kds_cdc.scheduling.sweep.sweep", outage)
    assert not execute(instance, *requests(instance)).success
    assert red_partitions(instance) == set()
    assert requests(instance) == []
    later(monkeypatch)
    assert len(requests(instance)) == 1
