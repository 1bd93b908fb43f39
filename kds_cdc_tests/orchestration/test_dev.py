"""`kds-cdc dev` with its real daemon, and the UI in a real browser."""

import os
import re
import shutil
import signal
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import dagster as dg
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright

from kds_cdc.orchestration.findings import STATUS_CHECK
from kds_cdc.orchestration.internals import last_verdict
from kds_cdc_tests.commands import kds
from kds_cdc_tests.orchestration.support import (
    BIN,
    EVENTS,
    LAYER_NAMES,
    PATIENCE_SECONDS,
    SHEET,
    STORES,
    curated_orders,
    eventually,
    finished_batches,
    killed,
    materializations,
    recorded_batches,
    run_job,
    true_orders,
)
from kds_cdc_tests.rig.postgres import free_port
from kds_cdc_tests.source.binlog import Binlog

HOW_TO_GET = "No Chromium on the PATH: `apt-get install chromium`, or name a Chrome in KDS_CDC_TEST_BROWSER."
USERS_CODE = """
import dagster as dg
import kds_cdc


@dg.asset(deps=[kds_cdc.asset_keys.curated], partitions_def=kds_cdc.tenant_partitions)
def revenue(): ...
"""


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture
def page():
    names = filter(None, [os.getenv("KDS_CDC_TEST_BROWSER"), "chromium", "chromium-browser", "google-chrome"])
    if not (path := next(filter(None, map(shutil.which, names)), None)):
        (pytest.fail if os.getenv("CI") == "true" else pytest.skip)(HOW_TO_GET)
    with sync_playwright() as playwright:
        # The UI asks other hosts for news and fonts.
        only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = playwright.chromium.launch(executable_path=path, args=[only_loopback, "--no-proxy-server"])
        page = browser.new_page(viewport={"width": 1600, "height": 1000})
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        expect.set_options(timeout=PATIENCE_SECONDS * 1000)
        yield page
        browser.close()


@pytest.fixture
def ui(home, tmp_path, monkeypatch):
    """The address of `kds-cdc dev`, started away from the checkout, after an `ingest` that was killed."""
    monkeypatch.setenv("KDS_CDC_BATCH_SECONDS", "1")
    kds("tenants", "import", SHEET)
    (tmp_path / "bad.ndjson").write_text("not json\n")
    killed("kds_cdc.support.migration.prepared", "ingest", EVENTS, tmp_path / "bad.ndjson")
    (home / "inbox").mkdir(exist_ok=True)
    shutil.make_archive(home / "inbox/unreadable", "zip", tmp_path, "bad.ndjson")
    (tmp_path / "mine.py").write_text(USERS_CODE)
    port = free_port()
    with subprocess.Popen([BIN / "kds-cdc", "dev", "--port", str(port), "--code", "mine.py"], cwd=tmp_path) as server:
        try:
            eventually(lambda: server.poll() is not None or is_listening(port))
            assert server.poll() is None
            yield f"http://127.0.0.1:{port}"
        finally:
            # A clean stop would wait for the drain that is under way.
            with suppress(psutil.NoSuchProcess):
                family = [psutil.Process(server.pid), *psutil.Process(server.pid).children(recursive=True)]
                for process in family:
                    with suppress(psutil.NoSuchProcess):
                        process.send_signal(signal.SIGKILL)


def test_the_ui_tells_the_truth_and_launches_the_remedies(page, ui, home, backends, instance):
    def exported():
        return {path.parents[3].name.partition("=")[2] for path in home.glob("lake/curated/**/*.parquet")}

    def finished(job):
        ends = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE]
        (run,) = eventually(lambda: instance.get_runs(dg.RunsFilter(job_name=job, statuses=ends)))
        return run

    def row(name):
        return page.get_by_role("row").filter(has=page.get_by_text(name, exact=True)).first

    # The killed run fails, and the sensors finish its work and record its batches.
    eventually(lambda: {key for layer, key, _ in materializations(instance) if layer == "export"} == set(STORES))
    assert recorded_batches(instance) == finished_batches(backends)
    assert curated_orders() == true_orders()
    page.goto(f"{ui}/runs/{finished('cli_ingest').run_id}")
    expect(page.get_by_text("Its process died.")).to_be_visible()

    page.goto(f"{ui}/locations/kds_cdc.definitions/asset-groups/kds_cdc")
    for asset in ["landing_raw", *LAYER_NAMES, "revenue"]:
        expect(page.get_by_text(asset, exact=True).first).to_be_visible()
    page.goto(f"{ui}/assets/landing_raw?view=partitions")
    expect(page.get_by_text("Missing (0)")).to_be_visible()
    store = STORES[1]
    lineage = next(data for layer, key, data in materializations(instance) if (layer, key) == ("curated", store))
    page.goto(f"{ui}/assets/curated?view=partitions&partition={store}")
    expect(page.get_by_text("Materialized (4)")).to_be_visible()
    expect(row("upstream_batch_ids")).to_contain_text(lineage["upstream_batch_ids"][0])
    freshness = instance.get_freshness_state_records
    eventually(lambda: [one.freshness_state for one in freshness([dg.AssetKey("export")]).values()] == ["PASS"])

    # A failed check stays failed through a sweep.
    for path in home.glob("lake/curated/**/*.parquet"):
        path.unlink()
    with ThreadPoolExecutor() as thread:  # Playwright has this thread's event loop
        thread.submit(run_job, instance, "verify").result()
    (home / "inbox/more.ndjson").write_bytes(Binlog().order("new", STORES[0]) + b"\n")
    eventually(lambda: [layer for layer, _, _ in materializations(instance)].count("export") > len(STORES))
    page.goto(f"{ui}/assets/export?view=checks&checkDetail=export_equals_curated")
    expect(page.get_by_role("link", name="Launch replay")).to_be_visible()
    expect(page.locator("body")).to_contain_text(re.compile(r"export_equals_curated\s*Failed"), use_inner_text=True)

    # Findings, and a remedy.
    eventually(lambda: "rejected_files count" in last_verdict(instance, STATUS_CHECK.key).metadata)
    page.goto(f"{ui}/assets/export?view=checks&checkDetail=status")
    expect(row("quarantined:invalid_json count")).to_contain_text("1")
    expect(row("rejected_files remedy")).to_contain_text("kds-cdc ingest")
    page.goto(ui + page.get_by_role("link", name="Launch redrive").get_attribute("href"))
    page.get_by_role("button", name="Launch Run").click()
    redrive = finished("redrive")
    assert redrive.is_success
    assert redrive.run_config["ops"]["redrive_messages"]["config"]["causes"] == ["invalid_json"]

    # Materializing a tenant restores its files.
    page.goto(f"{ui}/locations/kds_cdc.definitions/jobs/materialize_tenants")
    page.get_by_role("button", name="Materialize all").click()
    dialog = page.get_by_role("dialog")
    dialog.get_by_text("Select a partition").click()
    page.get_by_text(store).first.click()
    dialog.get_by_text("Launch runs to").click()  # closes the list
    dialog.get_by_role("button", name="Launch").click()
    run = finished("materialize_tenants")
    assert run.is_success
    assert exported() == {STORES[0], store}
    page.goto(f"{ui}/runs/{run.run_id}")
    expect(page.get_by_text(f"Materialized export for {store}")).to_be_visible()


def test_dev_refuses_code_that_it_cannot_find(home):
    for name in ("missing.py", "no_such_module", "../folder"):
        assert "neither a Python file nor a module" in kds("dev", "--code", name, status=2).stderr


def test_dev_refuses_a_port_that_is_taken(home):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in kds("dev", "--port", taken.getsockname()[1], status=1).stderr


def test_dev_refuses_an_env_file_that_would_send_the_sensors_elsewhere(home, tmp_path):
    (tmp_path / ".env").write_text(f"KDS_CDC_LAKE_URL={tmp_path / 'elsewhere'}\n")
    command = [BIN / "kds-cdc", "dev", "--port", str(free_port())]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=60, check=False)
    assert done.returncode == 1
    assert "KDS_CDC_LAKE_URL" in done.stderr
