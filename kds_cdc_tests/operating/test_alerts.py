import json
import logging
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from http.server import BaseHTTPRequestHandler

import boto3
import dagster as dg
import pytest
import time_machine

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import now, unobserved
from kds_cdc.errors import UnavailableError
from kds_cdc.operations.health import outbox
from kds_cdc.operations.health.alerts import notify
from kds_cdc.orchestration.alerts import send_alerts
from kds_cdc.scheduling.sweep import sweep
from kds_cdc.settings import Settings
from kds_cdc.support.lost_objects import Lost
from kds_cdc_tests.captures import register
from kds_cdc_tests.commands import kds, kds_json
from kds_cdc_tests.operating.support import STORES, only_land
from kds_cdc_tests.rig.webhook import SECRET, webhook
from kds_cdc_tests.source.binlog import Binlog
from kds_cdc_tests.source.support import promote

# Apprise imports it for its e-mail plugin.
pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")

MISSING = list(Lost(["gone"], [("a", "raw/gone"), ("a", "raw/gone too")]))
UNFINISHED = {"stores": ["b"], "error": "The warehouse is down."}


@pytest.fixture
def hooks(home, monkeypatch):
    with webhook() as first, webhook() as second:
        monkeypatch.setenv("KDS_CDC_ALERT_URLS", json.dumps([first.url, second.url]))
        yield first, second


@pytest.fixture
def backends(hooks):
    backends = Backends(Settings.load())
    register(backends, STORES)
    return backends


def test_each_url_hears_once_that_a_finding_appears_worsens_and_clears(hooks, backends):
    only_land(backends, [Binlog().order("o1")])
    for minutes in (0, 10, 11, 100, 101):
        with time_machine.travel(timedelta(minutes=minutes)):
            kds("status", "--notify")
    assert sweep(backends, unobserved) == {}
    for _ in range(2):
        kds("status", "--notify", "--check")
    assert hooks[0].heard == hooks[1].heard == [("lag", "warning"), ("lag", "failure"), ("lag", "success")]
    assert "Next: kds-cdc run" in hooks[0].alerts[0]["message"]


def test_a_further_failing_tenant_is_news_and_a_further_attempt_is_not(hooks, backends):
    for failed in ("a", "a", "b"):
        backends.state.tenants.record_attempts((), {failed: "staging: refused"})
        notify(backends)
    assert hooks[0].heard == [("tenants_failing", "failure")] * 2
    assert "Further stores: b\n" in hooks[0].alerts[1]["message"]


def test_a_warehouse_that_cannot_be_written_is_told_at_once_with_its_cause(hooks, backends, home):
    (home / "warehouse").write_text("not a folder")
    only_land(backends, [Binlog().order("o1")])
    with pytest.raises(UnavailableError):
        sweep(backends, unobserved)
    assert kds_json("status", "--notify", "--check", status=2)["findings"][0]["name"] == "outage"
    assert f"{home / 'warehouse'}: File exists" in hooks[0].alerts[0]["message"]
    (home / "warehouse").unlink()
    assert sweep(backends, unobserved) == {}
    kds("status", "--notify", "--check")
    assert hooks[0].heard == [("outage", "failure"), ("outage", "success")]


def test_missing_raw_objects_and_an_unfinished_erasure_are_told_with_their_remedies(hooks, backends):
    backends.state.notes.put("raw_missing", MISSING)
    backends.state.notes.put("erasure_unfinished", UNFINISHED)
    found = kds_json("status", "--notify")["findings"]
    assert [(one["level"], one["count"], one["stores"], one["command"]) for one in found] == [
        ("critical", 3, ["a"], "kds-cdc verify"),
        ("warning", 1, ["b"], "kds-cdc housekeeping --only erasures"),
    ]
    assert hooks[0].heard == [("raw_missing", "failure"), ("erasure_unfinished", "warning")]


def test_an_alert_quotes_no_row(hooks, backends):
    promote(backends, [b'{"private', Binlog().order("private-key", "private-store", phone="private-phone")])
    found = kds_json("status", "--notify", "--max-lag", 0)["findings"]
    assert [one["stores"] for one in found if one["causes"] == ["unmapped_store"]] == [["private-store"]]
    assert set(hooks[0].heard) == {("quarantined:invalid_json", "warning"), ("waiting:unmapped_store", "warning")}
    assert "private" not in json.dumps(hooks[0].alerts)


@pytest.mark.parametrize("engine", ["sqlite", "postgresql"])
def test_senders_at_the_same_time_send_it_once(hooks, engine, request, monkeypatch):
    if engine == "postgresql":
        monkeypatch.setenv("KDS_CDC_STATE_URL", request.getfixturevalue("state_url"))
    senders = [Backends(Settings.load()) for _ in range(4)]
    senders[0].state.notes.put("raw_missing", MISSING)
    with ThreadPoolExecutor(len(senders)) as pool:
        assert sorted(result.sent for result in pool.map(notify, senders)) == [0, 0, 0, 2]
    assert hooks[0].heard == hooks[1].heard == [("raw_missing", "failure")]


def test_a_url_that_was_down_hears_what_it_missed_and_its_secret_is_nowhere(hooks, backends, home, caplog):
    caplog.set_level(logging.DEBUG)
    down, up = hooks
    down.takes = lambda alert: False
    backends.state.notes.put("raw_missing", MISSING)
    failed = kds("status", "--notify")
    assert "URL 1 of KDS_CDC_ALERT_URLS did not accept an alert" in failed.stderr
    backends.state.notes.remove("raw_missing")
    notify(backends)
    told = [("raw_missing", "failure"), ("raw_missing", "success")]
    assert (down.heard, up.heard) == ([], told)

    down.takes = lambda alert: True
    assert [notify(backends).sent for _ in range(2)] == [2, 0]
    assert down.heard == up.heard == told
    assert SECRET not in caplog.text + failed.output + str(backends.state.notes.starting_with(""))


def test_a_url_that_stays_down_is_told_to_the_others_and_is_owed_only_so_much(hooks, backends, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_UNSENT", 3)
    down, up = hooks
    down.takes = lambda alert: False
    for _ in range(3):
        backends.state.notes.put("raw_missing", MISSING)
        notify(backends)
        backends.state.notes.remove("raw_missing")
        notify(backends)
    with time_machine.travel(timedelta(minutes=20)):
        notify(backends)
    assert up.heard[-1] == ("alerts_unsent", "warning")
    down.takes = lambda alert: True
    notify(backends)
    assert [kind for finding, kind in down.heard if finding == "raw_missing"] == ["success"]


def test_a_message_that_is_refused_holds_back_no_other(hooks, backends):
    hooks[0].takes = lambda alert: "raw_missing" not in alert["title"]
    backends.state.notes.put("raw_missing", MISSING)
    backends.state.notes.put("erasure_unfinished", UNFINISHED)
    notify(backends)
    notify(backends)
    assert hooks[0].heard == [("erasure_unfinished", "warning")]


def test_a_state_store_that_is_down_is_told_once_and_clears_nothing(hooks, backends, home, monkeypatch):
    backends.state.notes.put("raw_missing", MISSING)
    kds("status", "--notify")
    with monkeypatch.context() as patch:
        patch.setenv("KDS_CDC_STATE_URL", f"sqlite:///{home}")
        assert "state store is unavailable" in kds("status", "--notify", status=1).stderr
        kds("status", "--notify", "--check", status=2)
    for _ in range(2):
        kds("status", "--notify")
    assert hooks[0].heard == [
        ("raw_missing", "failure"),
        ("state_unavailable", "failure"),
        ("state_unavailable", "success"),
    ]


def test_a_home_that_cannot_be_written_is_still_told(hooks, home):
    home.mkdir()
    for name in ("state", "alerts.json.lock", "alerts.json"):
        (home / name).symlink_to(home / "absent" / name)
    kds("status", "--notify", status=1)
    assert hooks[0].heard == [("state_unavailable", "failure")]


def test_a_queue_that_does_not_answer_clears_none_of_its_findings(hooks, home, make_queue, monkeypatch):
    monkeypatch.setenv("KDS_CDC_QUEUE_URL", url := make_queue())
    Backends(Settings.load()).queue.client.send_message(QueueUrl=url, MessageBody="{}", MessageGroupId="one")
    kds("status", "--notify")
    monkeypatch.setenv("KDS_CDC_QUEUE_URL", url.replace(".fifo", "-gone.fifo"))
    kds("status", "--notify")
    assert hooks[0].heard == [("intake_stopped", "warning"), ("queue_unreachable", "failure")]


def test_a_wrong_url_is_named_by_its_place_and_stops_no_other(hooks, backends, monkeypatch, caplog):
    backends.state.notes.put("raw_missing", MISSING)
    monkeypatch.setenv("KDS_CDC_ALERT_URLS", json.dumps([f"nonsense://{SECRET}", hooks[0].url]))
    refused = kds("status", "--notify", status=1)
    assert "URL 1 of KDS_CDC_ALERT_URLS is not one" in refused.stderr and SECRET not in refused.output + caplog.text
    assert hooks[0].heard == [("raw_missing", "failure")]
    monkeypatch.delenv("KDS_CDC_ALERT_URLS")
    assert "nobody to notify" in kds("status", "--notify", status=1).stderr


def test_the_sensor_says_what_it_sent_and_does_not_fail_with_a_url(hooks, backends):
    backends.state.notes.put("raw_missing", MISSING)
    hooks[1].takes = lambda alert: False
    with (
        dg.DagsterInstance.ephemeral() as instance,
        dg.build_sensor_context(instance, resources={"backends": backends}) as context,
    ):
        said = send_alerts(context).skip_message
    assert said.startswith("Health: critical. Sent 1 alert(s). URL 2 of KDS_CDC_ALERT_URLS did not accept")


@pytest.mark.moto
def test_each_evaluation_reports_health_to_cloudwatch(home, aws, monkeypatch):
    monkeypatch.setenv("KDS_CDC_METRICS_NAMESPACE", "kds/test")
    kds("status", "--notify")
    Backends(Settings.load()).state.notes.put("erasure_unfinished", UNFINISHED)
    kds("status", "--notify")
    monkeypatch.setenv("KDS_CDC_STATE_URL", f"sqlite:///{home}")
    kds("status", "--notify", status=1)
    [point] = (
        boto3.Session()
        .client("cloudwatch")
        .get_metric_statistics(
            Namespace="kds/test",
            MetricName="Health",
            Dimensions=[],
            StartTime=now() - timedelta(minutes=30),
            EndTime=now() + timedelta(minutes=30),
            Period=3600,
            Statistics=["SampleCount", "Minimum", "Maximum", "Sum"],
        )["Datapoints"]
    )
    assert (point["SampleCount"], point["Minimum"], point["Maximum"], point["Sum"]) == (3, 0, 2, 3)


def test_cloudwatch_being_down_stops_no_alert(hooks, backends, monkeypatch):
    monkeypatch.setenv("KDS_CDC_METRICS_NAMESPACE", "kds/test")
    backends.state.notes.put("raw_missing", MISSING)
    with webhook() as broken:
        broken.RequestHandlerClass = BaseHTTPRequestHandler  # which refuses every request
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{broken.server_port}")
        assert "Cannot use CloudWatch" in kds("status", "--notify").stderr
    assert hooks[0].heard == [("raw_missing", "failure")]
