import json

import pytest
import zstandard

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Layer
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.layers.landing_raw.landing import land
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import NAMES, capture, feed, load, register, scrambled
from kds_cdc_tests.source.binlog import Binlog
from kds_cdc_tests.truth import differences, query


@pytest.mark.parametrize("name", NAMES)
def test_a_stream_in_order_converges_on_the_source(any_backends, name):
    assert differences(any_backends, load(any_backends, name)) == []
    assert any_backends.state.outcomes()["waiting"] == 0


@pytest.mark.parametrize("name", NAMES)
def test_arrival_order_duplicates_and_batch_boundaries_change_nothing(any_backends, name):
    recorded = capture(name)
    register(any_backends, recorded.companies)
    for part in scrambled(recorded.bodies, 3):
        feed(any_backends, part)
    assert differences(any_backends, recorded) == []
    assert any_backends.state.outcomes()["waiting"] == 0


@pytest.mark.parametrize("name", ["service", "snapshot", "edges"])
def test_rows_wait_until_their_tenants_are_imported(backends, name):
    recorded = capture(name)
    feed(backends, recorded.bodies)
    assert backends.state.outcomes()["waiting"] > len(recorded.bodies) * 0.9
    assert not list(backends.lake.walk(["raw/"]))

    register(backends, recorded.companies)
    feed(backends, [])
    assert differences(backends, recorded) == []
    assert backends.state.outcomes()["waiting"] == 0


@pytest.mark.parametrize("name", ["service", "snapshot", "edges"])
def test_each_tenant_can_have_its_own_database(home, name):
    backends = Backends(Settings(database_template="tenant_{tenant_id}"))
    recorded = load(backends, name)
    assert differences(backends, recorded) == []
    per_database = query(backends, "SELECT COUNT(DISTINCT tenant_id) AS tenants FROM staging.kds_orders")
    assert per_database == [{"tenants": 1}] * len(recorded.companies)


def test_a_backlog_is_cut_into_batches_that_fit_in_memory(home):
    backends = Backends(Settings(batch_bytes=50_000))
    recorded = capture("edges")
    register(backends, recorded.companies)
    bodies = recorded.bodies
    for start in range(0, len(bodies), 100):
        land(backends, Messages(bodies[start : start + 100], Origin.FILE, "test"))
    feed(backends, [])
    assert differences(backends, recorded) == []
    assert len({batch.id for batch in backends.state.batches.kept(Layer.TENANT_RAW, recorded.companies)}) > 4


def test_a_connector_restart_is_counted_as_duplicates(backends):
    bodies = load(backends, "replay").bodies
    rows = [json.loads(body)["payload"] for body in bodies]
    distinct = {json.dumps([row["source"], row["before"], row["after"]]) for row in rows}
    outcomes = backends.state.outcomes()
    assert (outcomes["promoted"], outcomes["duplicate"]) == (len(distinct), len(rows) - len(distinct))

    feed(backends, bodies)
    assert backends.state.outcomes()["promoted"] == len(distinct)


def test_control_messages_are_ignored_and_other_tables_quarantined_unless_listed(home):
    backends = Backends(Settings(ignored_tables={"signals"}))
    load(backends, "incremental")
    assert [backends.state.outcomes()[name] for name in ("ignored", "quarantined")] == [25, 0]
    feed(backends, [Binlog().send("fryers", {"guid": "f1"})])
    assert backends.state.outcomes()["quarantined"] == 1
    load(backends, "modes")
    assert backends.state.outcomes()["ignored"] == 25 + 15 + 6 + 740  # DDL, heartbeats, transaction markers


def test_no_file_of_a_tenant_holds_a_byte_of_another_tenants_rows(backends):
    log, marks = Binlog(schema=False), {store: store * 8 for store in "wxyz"}
    register(backends, dict.fromkeys(marks.values(), "company"))
    feed(backends, [log.send("customers", {"name": mark, "guid": mark, "store_guid": mark}) for mark in marks.values()])
    keys = [found.key for found in backends.lake.walk(["raw/", "load/", "curated/"])]
    assert len(keys) == 3 * len(marks)
    for key, data in zip(keys, backends.lake.get(keys), strict=True):
        stored = zstandard.decompress(data) if key.endswith(".zst") else data
        assert [mark for mark in marks.values() if mark.encode() in stored and mark not in key] == []
        assert not key.endswith(".zst") or stored.count(b'{"before"') == 1
