"""A backlog is decoded by worker processes, and its stages overlap. Here every stream counts as one."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import psutil
import pytest

from kds_cdc.backends import Backends
from kds_cdc.backends.state.batches import REPLACED
from kds_cdc.catalog.batches import Layer, unobserved
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.debezium import events
from kds_cdc.errors import InputError, UnavailableError
from kds_cdc.layers.landing_raw.landing import land
from kds_cdc.layers.tenant_raw import promotion
from kds_cdc.layers.tenant_raw.raw_format import decode
from kds_cdc.scheduling import decoder, ingest
from kds_cdc.scheduling.replay import replay
from kds_cdc.scheduling.sweep import sweep
from kds_cdc.settings import Settings
from kds_cdc.support import warehouse_tables
from kds_cdc_tests.captures import capture, feed, register, scrambled
from kds_cdc_tests.source.binlog import Binlog
from kds_cdc_tests.truth import differences, query

SERVICE = capture("service")


@pytest.fixture(autouse=True)
def as_backlog(home, monkeypatch):
    monkeypatch.setattr(decoder, "WORTHWHILE_BYTES", 0)
    monkeypatch.setattr(decoder, "worker_count", lambda: 1)


def installed(recorded, batch_bytes=400_000, **settings):
    backends = Backends(Settings(batch_bytes=batch_bytes, **settings))
    register(backends, recorded.companies)
    return backends


def landed(recorded):
    backends = installed(recorded)
    land(backends, Messages(recorded.bodies, Origin.FILE, "test"))
    return backends


def raw_keys(backends):
    return [found.key for found in backends.lake.walk(["raw/"])]


@pytest.fixture
def run():
    def run(paths):
        with ingest.writing(backends, paths) as written:
            assert ingest.ingest(backends, written, unobserved, progress.append) == {}

    backends, progress = installed(SERVICE), []
    return backends, run, progress


def test_several_workers_land_each_message_once_and_converge_on_the_source(run, tmp_path, monkeypatch):
    backends, run, progress = run
    monkeypatch.setattr(decoder, "worker_count", lambda: 2)
    paths = [tmp_path / f"{part}.ndjson" for part in range(3)]
    for part, path in enumerate(paths):
        path.write_bytes(b"\n".join(SERVICE.bodies[part::3]))
    run(paths)
    assert differences(backends, SERVICE) == []
    assert backends.state.outcomes()["landed"] == len(SERVICE.bodies)
    assert sum(progress) == sum(path.stat().st_size for path in paths)


def test_its_error_names_the_file_and_what_came_before_stays_landed(run, tmp_path):
    backends, run, _ = run
    (cut := tmp_path / "cut.ndjson.gz").write_bytes(SERVICE.events_file.read_bytes()[:100])
    with pytest.raises(InputError, match=r"cut\.ndjson\.gz is cut short"):
        run([SERVICE.events_file, cut])
    assert backends.state.outcomes()["landed"] == len(SERVICE.bodies)


@pytest.mark.parametrize(("name", "template"), [("edges", "kds"), ("evolve", "tenant_{tenant_id}")])
def test_a_scrambled_backlog_and_its_replay_converge_on_the_source(name, template):
    recorded = capture(name)
    backends = installed(recorded, 150_000, database_template=template)
    for part in scrambled(recorded.bodies, 6):
        land(backends, Messages(part, Origin.FILE, "test"))
    feed(backends, [])
    assert differences(backends, recorded) == []
    assert replay(backends, Layer.TENANT_RAW, unobserved) == {}
    assert differences(backends, recorded) == []


def test_bodies_reach_the_right_records_unchanged():
    backends = landed(SERVICE)
    promotion.promote(backends, unobserved)
    records = decode(backends.lake.get(raw_keys(backends)))
    assert records["size"].sum() > 4 * backends.settings.batch_bytes
    assert events.bodies(records) == [SERVICE.bodies[offset] for offset in records["landing_offset"]]


def test_a_pass_whose_files_cannot_be_written_commits_nothing(monkeypatch):
    backends, put = landed(SERVICE), []

    def full(objects):
        if put:
            raise UnavailableError("No space left on device")
        put.append(type(backends.lake).put(backends.lake, objects))

    with monkeypatch.context() as outage, pytest.raises(UnavailableError):
        outage.setattr(backends.lake, "put", full)
        sweep(backends, unobserved)
    assert (backends.state.outcomes()["pending"], raw_keys(backends)) == (len(SERVICE.bodies), [])
    feed(backends, [])
    assert differences(backends, SERVICE) == []
    assert backends.state.outcomes()["duplicate"] == 0


def test_a_tenant_that_fails_in_a_worker_stops_no_other():
    backends = landed(SERVICE)
    promotion.promote(backends, unobserved)
    _, broken, *others = tenant_ids = sorted(SERVICE.companies)
    backends.lake.delete([key for key in raw_keys(backends) if broken in key])
    failures = sweep(backends, unobserved)
    assert list(failures) == [broken] and "is missing" in failures[broken]
    curated = query(backends, "SELECT DISTINCT tenant_id FROM curated.kitchen_orders ORDER BY 1")
    assert [row["tenant_id"] for row in curated] == [tenant_ids[0], *others]


def test_killing_a_worker_fails_no_tenant_and_loses_nothing():
    backends = landed(SERVICE)

    def kill(batches):
        if batches[0].layer is Layer.NORMALIZED_LOAD:
            for child in psutil.Process().children():
                if decoder.__name__ in child.cmdline():
                    child.kill()

    with pytest.raises(UnavailableError, match="has been killed"):
        sweep(backends, kill)
    assert not backends.state.tenants.failing()
    feed(backends, [])
    assert differences(backends, SERVICE) == []


def die_while_answering(backends):
    def kill_after_the_first_bytes(frame, event, argument):
        if event == "c_return" and argument is os.write:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.setprofile(kill_after_the_first_bytes)
    return b"x" * 1_000_000


def test_a_worker_that_is_killed_in_the_middle_of_an_answer_is_not_waited_for(backends):
    with pytest.raises(UnavailableError, match="has been killed"), decoder.for_bytes(backends, 1) as chosen:
        chosen.call(die_while_answering)


def test_a_worker_does_not_run_the_callers_script_again(tmp_path):
    (script := tmp_path / "script.py").write_text(
        "from kds_cdc.backends import Backends; from kds_cdc.settings import Settings\n"
        "from kds_cdc.scheduling import decoder\n"
        "print('started', flush=True)\n"
        "with decoder.for_bytes(Backends(Settings()), 1 << 40) as chosen: print(chosen.call(bool))"
    )
    assert subprocess.check_output([sys.executable, script], text=True).split() == ["started", "True"]


def test_a_worker_ends_when_the_main_process_is_killed():
    script = (
        "import os, time; from kds_cdc.backends import Backends; from kds_cdc.settings import Settings;"
        "from kds_cdc.scheduling import decoder; held = decoder.for_bytes(Backends(Settings()), 1 << 40);"
        "held.__enter__().call(repr); print(flush=True); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as first:
        first.stdout.readline()
        children = psutil.Process(first.pid).children()
        first.kill()
    _, alive = psutil.wait_procs(children, timeout=20)
    assert children and all(one.status() == psutil.STATUS_ZOMBIE for one in alive)


def test_no_load_job_overtakes_one_of_its_tenant_that_met_an_outage(monkeypatch):
    backends, refused = installed(SERVICE, 50_000), []
    for start in range(0, len(SERVICE.bodies), 700):
        land(backends, Messages(SERVICE.bodies[start : start + 700], Origin.FILE, "test"))
    promotion.promote(backends, unobserved)
    tenant_id = min(SERVICE.companies)

    def put(objects):
        if not refused and any(key.startswith("load/") and tenant_id in key for key in objects):
            refused.append(objects)
            raise UnavailableError("The lake is down")
        type(backends.lake).put(backends.lake, objects)

    monkeypatch.setattr(backends.lake, "put", put)
    with pytest.raises(UnavailableError):
        sweep(backends, unobserved)
    assert len(backends.state.batches.queued(Layer.TENANT_RAW, [tenant_id])) > 1
    assert backends.state.batches.kept(Layer.NORMALIZED_LOAD, [tenant_id]) == []
    feed(backends, [])
    assert differences(backends, SERVICE) == []


def test_a_pass_that_one_tenant_dominates_is_divided():
    backends, log = Backends(Settings(batch_bytes=50_000)), Binlog()
    register(backends, {"a": "company"})
    for part in range(8):
        land(backends, Messages([log.order(f"{part}-{n}", note="x" * 2_000) for n in range(10)], Origin.FILE, "test"))
    feed(backends, [])
    assert replay(backends, Layer.LANDING_RAW, unobserved) == {}
    for retired in (REPLACED, None):
        batches = backends.state.batches.kept(Layer.TENANT_RAW, ["a"], retired)
        assert max(batch.bytes for batch in batches) <= 50_000
        assert sum(batch.rows for batch in batches) == 80
    assert backends.state.outcomes()["promoted"] == 80


def test_a_column_that_another_writer_widens_meanwhile_gets_the_same_values(monkeypatch):
    backends, log, fenced = Backends(Settings()), Binlog(), warehouse_tables.fenced_job
    register(backends, {"a": "company", "b": "company"})
    feed(backends, [log.order("first", flag=True)])
    land(backends, Messages([log.order("second", flag=True), log.order("text", "b", flag="x")], Origin.FILE, "test"))

    def after_the_other_tenant(*arguments):
        monkeypatch.setattr(warehouse_tables, "fenced_job", fenced)
        with ThreadPoolExecutor(1) as other:
            assert other.submit(sweep, backends, unobserved, tenants=["b"]).result() == {}
        return fenced(*arguments)

    monkeypatch.setattr(warehouse_tables, "fenced_job", after_the_other_tenant)
    assert sweep(backends, unobserved, tenants=["a"]) == {}
    assert [row["flag"] for row in query(backends, "SELECT flag FROM staging.kds_orders ORDER BY guid")] == [
        "1",
        "1",
        "x",
    ]


def test_an_interrupted_backlog_does_not_wait_for_a_reader():
    backends = landed(SERVICE)
    feed(backends, [])
    land(backends, Messages([Binlog().order(one, one) for one in SERVICE.companies], Origin.FILE, "test"))
    calls = count(1)

    def interrupt(batches):
        if batches[0].layer is Layer.NORMALIZED_LOAD and next(calls) == 2:
            raise KeyboardInterrupt

    with backends.warehouse.read("kds"), pytest.raises(KeyboardInterrupt):
        sweep(Backends(Settings(batch_bytes=2_000)), interrupt)
    feed(backends, [])
    assert not backends.state.tenants.failing()
    assert backends.state.batches.backlog() == []
