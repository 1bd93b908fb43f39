import os
import shutil
import socket
import subprocess
import sys
import time
from types import SimpleNamespace

import dagster as dg
import pytest
from dagster._core.remote_origin import RegisteredCodeLocationOrigin, RemoteJobOrigin, RemoteRepositoryOrigin

from kds_cdc.catalog.batches import Batch, Layer, unobserved
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.definitions import defs
from kds_cdc.errors import UnavailableError
from kds_cdc.orchestration import jobs, lineage, sensors
from kds_cdc.scheduling.sweep import sweep
from kds_cdc_tests.orchestration.support import (
    EVENTS,
    STORES,
    curated_orders,
    damaged_raw,
    materializations,
    red_partitions,
    true_orders,
)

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


def unfinished_sweep(instance, status, pid=None):
    tags = {jobs.SHARD_TAG: "0"} | ({jobs.PROCESS_TAG: f"{socket.gethostname()}:{pid}"} if pid else {})
    origin = RemoteJobOrigin(RemoteRepositoryOrigin(RegisteredCodeLocationOrigin("location"), "repository"), "sweep")
    instance.create_run_for_job(defs.resolve_job_def("sweep"), tags=tags, status=status, remote_job_origin=origin)


def an_hour_later(monkeypatch):
    monkeypatch.setattr(sensors, "time", SimpleNamespace(time=lambda: time.time() + 3600))


def test_both_sensors_run_by_default():
    assert [sensor.default_status for sensor in defs.sensors] == [dg.DefaultSensorStatus.RUNNING] * 2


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
    an_hour_later(monkeypatch)
    assert requests(instance) == []


def test_a_running_sweep_holds_back_the_next_one_but_not_for_ever(landed, instance, monkeypatch):
    unfinished_sweep(instance, Status.STARTED, os.getpid())
    assert requests(instance) == []
    an_hour_later(monkeypatch)
    assert len(requests(instance)) == 1


def test_a_sweep_that_was_killed_holds_back_nothing(landed, instance):
    with subprocess.Popen([sys.executable, "-c", ""]) as gone:
        pass
    unfinished_sweep(instance, Status.STARTED, gone.pid)
    assert len(requests(instance)) == 1


def test_an_outage_slows_the_sweeps_and_blames_no_tenant(landed, instance, monkeypatch):
    def outage(*args, **options):
        raise UnavailableError("The warehouse is down.")

    monkeypatch.setattr("kds_cdc.scheduling.sweep.sweep", outage)
    assert not execute(instance, *requests(instance)).success
    assert red_partitions(instance) == set()
    assert requests(instance) == []
    an_hour_later(monkeypatch)
    assert len(requests(instance)) == 1


def landing_batch(number):
    position = f"mysql-bin.000001:{number}:0"
    objects = {f"object-{number}": 1}
    return Batch(
        f"b{number:04}",
        Layer.LANDING_RAW,
        None,
        objects=objects,
        rows=10,
        first_position=position,
        last_position=position,
    )


def test_the_landing_reporter_sums_many_batches_and_says_that_it_cut_their_lists(backends, instance):
    batches = [landing_batch(number) for number in range(1000, 4, -1)]
    for batch in batches:
        batch.landed_at = batches[0].landed_at
    with lineage.landing_reporter(backends.settings) as observe:
        observe(batches)
    ((_, _, data),) = materializations(instance)
    assert (data["rows"], data["batches"], len(data["batch_ids"])) == (9960, 996, lineage.MAX_BATCH_IDS)
    assert (data["first_position"], data["last_position"]) == ("mysql-bin.000001:5:0", "mysql-bin.000001:1000:0")
    assert data["shortened"] == "batch_ids, objects"


def test_the_landing_reporter_does_not_stop_intake_when_dagster_is_broken(backends, home, monkeypatch, caplog):
    monkeypatch.setenv("DAGSTER_HOME", str(home / "missing"))
    with lineage.landing_reporter(backends.settings) as observe:
        observe([landing_batch(1)])
    assert "DAGSTER_HOME" in caplog.text
