"""The schema `history` has each version of each row once, whatever became of its message on the way."""

import random
import shutil
from collections import defaultdict
from datetime import datetime, timedelta

import pytest

from kds_cdc.catalog.batches import Layer, unobserved
from kds_cdc.scheduling.replay import replay
from kds_cdc.scheduling.sweep import sweep
from kds_cdc_tests.captures import feed, register, scrambled
from kds_cdc_tests.commands import kds
from kds_cdc_tests.source.binlog import START_MS, Binlog, encode
from kds_cdc_tests.source.histories import MAPPED, History
from kds_cdc_tests.source.model import Model
from kds_cdc_tests.source.support import STORES, promote
from kds_cdc_tests.source.test_histories import SEEDS, arrivals, deliver
from kds_cdc_tests.truth import query
from kds_cdc_tests.warehouse.support import restarted, rows

TABLES = ("orders", "items", "item_bumps")


def modelled(changes):
    """Each placed row's tenant, its versions as operation and note, and whether the last is still open."""
    model, versions, is_open = Model(changes, MAPPED), defaultdict(list), {}
    for table, op, row in changes:
        if op == "t":
            is_open |= {one: False for one in is_open if one[0] == table}
        else:
            own = versions[table, row["guid"].lower()]
            own.append((op, row["note"] if "note" in row else own[-1][1]))
            is_open[table, row["guid"].lower()] = op != "d"
    return {
        (table, key, model.store(table, key)): (versions[table, key], is_open[table, key])
        for table in TABLES
        for key in model.placed(table)
    }


def recorded(backends):
    found = defaultdict(list)
    for table in TABLES:
        for row in query(backends, f"SELECT * FROM history.kds_{table} ORDER BY _version"):
            found[table, row["_key"], row["tenant_id"]].append(row)
    for versions in found.values():
        assert [one["_version"] for one in versions] == [*range(1, len(versions) + 1)]
        times = [time for one in versions for time in (one["_valid_from"], one["_valid_to"])]
        assert times[:-1] == sorted(times[:-1])
    return {
        row: ([(one["_op"], one.get("note")) for one in own], not (own[-1]["_valid_to"] or own[-1]["_deleted"]))
        for row, own in found.items()
    }


@pytest.mark.parametrize("seed", SEEDS[::3])
def test_any_source_history_in_any_order_gives_the_true_versions(backends, seed):
    draw = random.Random(seed)
    history = History(draw, draw.choice([80, 160]))
    deliver(draw, backends, arrivals(draw, history.bodies()))
    assert recorded(backends) == modelled(history.changes)


def at(seconds):
    return seconds and datetime(1970, 1, 1) + timedelta(milliseconds=START_MS, seconds=seconds)


def story():
    """Each message comes a second after the last, so a version's `note` is also its time."""
    binlog, bodies = Binlog(), []

    def write(op, guid, store="a", **source):
        row = {"guid": guid, "store_guid": store, "note": len(bodies) + 1}
        bodies.append(binlog.send("orders", row, op, **source))

    write("c", "truncated")
    write("c", "stamped-ahead", ts_ms=START_MS + 500_000)
    bodies.append(encode(binlog.envelope("orders", "t", None, None)))
    write("c", "waited", ts_ms=START_MS + 1_000)
    write("r", "moved", ts_ms=START_MS - 3_600_000)
    write("c", "old-key")
    write("u", "moved")
    write("u", "moved", "b")
    write("d", "old-key")
    write("c", "new-key", ts_ms=binlog.ms, pos=binlog.pos)
    bodies.append(binlog.send("orders", {"guid": "new-key"}, "d"))
    write("c", "truncated")
    binlog.server_id, binlog.number, binlog.ms = 2, 1, binlog.ms + 100_000
    write("u", "truncated")
    write("c", "new-key")
    return bodies


# The key, version, tenant, operation and note, and the seconds from and to. A snapshot counts from its sending.
VERSIONS = [
    ("moved", 1, "b", "r", 5, 5.005, 7),
    ("moved", 2, "b", "u", 7, 7, 8),
    ("moved", 3, "b", "u", 8, 8, None),
    ("new-key", 1, "a", "c", 10, 9, 11),
    ("new-key", 2, "a", "d", 10, 11, 114),
    ("new-key", 3, "a", "c", 14, 114, None),
    ("old-key", 1, "a", "c", 6, 6, 9),
    ("old-key", 2, "a", "d", 9, 9, None),
    ("stamped-ahead", 1, "a", "c", 2, 500, 500),
    ("truncated", 1, "a", "c", 1, 1, 3),
    ("truncated", 2, "a", "c", 12, 12, 113),
    ("truncated", 3, "a", "u", 13, 113, None),
    ("waited", 1, "a", "c", 4, 1, None),
]


def assert_story(backends):
    found = rows(
        backends, "SELECT guid, _version, tenant_id, _op, note, _valid_from, _valid_to FROM history.kds_orders"
    )
    assert found == [(*row, at(start), at(end)) for *row, start, end in VERSIONS]


def test_the_table_can_be_read_as_it_was_at_any_time(any_backends):
    register(any_backends, STORES)
    bodies = story()
    feed(any_backends, bodies[:7])
    feed(any_backends, bodies[7:])
    assert_story(any_backends)
    for seconds, wanted in ((2, [1, 4]), (3, [4]), (8, [4, 6, 8]), (9, [4, 8, 10]), (600, [4, 8, 13, 14])):
        time = f"TIMESTAMP '{at(seconds)}'"
        held = f"_valid_from <= {time} AND (_valid_to > {time} OR _valid_to IS NULL) AND NOT _deleted"
        assert sorted(rows(any_backends, f"SELECT note FROM history.kds_orders WHERE {held}")) == [*zip(wanted)]
    for tenant, wanted in (("a", "0"), ("b", "3")):
        for table in ("history.kds_orders", "(SELECT DISTINCT _key, note FROM kds_meta.versions_orders) AS v"):
            sql = f"SELECT COUNT(*) AS n FROM {table} WHERE _key = 'moved'"
            assert kds("query", sql, "--tenant", tenant, "--format", "csv").stdout.split() == ["n", wanted]


@pytest.mark.parametrize("parts", [[[body] for body in story()[::-1]], scrambled(story(), 3)], ids=["back", "mixed"])
def test_duplicates_arrival_order_and_batch_cuts_change_nothing(backends, parts):
    register(backends, STORES)
    for part in parts:
        promote(backends, part)
        assert sweep(backends, unobserved, layers=[Layer.NORMALIZED_LOAD, Layer.STAGING]) == {}
    assert_story(backends)


def test_replays_a_move_of_the_tenant_and_a_lost_state_store_change_nothing(backends, home):
    register(backends, STORES)
    for part in scrambled(story(), 2):
        feed(backends, part)
    for layer in (Layer.CURATED, Layer.STAGING, Layer.NORMALIZED_LOAD, Layer.TENANT_RAW, Layer.LANDING_RAW):
        assert replay(backends, layer, unobserved) == {}
        assert_story(backends)

    backends.state.database.engine.dispose()
    shutil.rmtree(home / "state")
    register(backends := restarted(), STORES)
    assert replay(backends, Layer.LANDING_RAW, unobserved) == {}
    assert_story(backends)

    kds("tenants", "move", "a", "--company", "west", "--database", "other")
    assert_story(backends)
    assert rows(backends, "SELECT DISTINCT tenant_id, company_id FROM history.kds_orders") == [
        ("a", "west"),
        ("b", "south"),
    ]


def test_a_baseline_comes_before_the_feed_whenever_it_is_loaded(backends, tmp_path):
    register(backends, STORES)
    binlog = Binlog(ms=1_700_000_000_000)
    feed(backends, [binlog.order("o1", note=2)])
    (tmp_path / "extract").mkdir()
    (tmp_path / "extract" / "orders.csv").write_text("guid,store_guid,note\no1,a,1\n")
    kds("baseline", tmp_path / "extract", "--taken-at", "2023-11-01T00:00:00")
    feed(backends, [])
    changed = datetime(2023, 11, 14, 22, 13, 21)
    assert rows(backends, "SELECT _version, _op, note, _valid_from, _valid_to FROM history.kds_orders") == [
        (1, "r", 1, datetime(2023, 11, 1), changed),
        (2, "u", 2, changed, None),
    ]


def test_an_erasure_leaves_no_copy_behind_the_view(backends):
    register(backends, STORES)
    binlog = Binlog()
    feed(backends, [binlog.send("customers", {"guid": "c1", "store_guid": "a", "name": "Guest"})])
    for phone in ("555-0101", "555-0102"):
        feed(backends, [binlog.order("o1", customer_guid="c1", phone=phone)])
    kds("erase", "c1")
    assert rows(backends, "SELECT _version, phone FROM history.kds_orders") == [(1, None), (2, None)]
    assert rows(backends, "SELECT DISTINCT phone FROM kds_meta.versions_orders") == [(None,)]


@pytest.mark.parametrize("batches", [[[0, 1, 2]], [[0, 1], [2]], [[0, 2], [1]]])
def test_a_change_that_another_replica_sends_again_is_one_version(backends, batches):
    register(backends, STORES)
    binlog, row = Binlog(), {"guid": "o1", "store_guid": "a", "note": 2}
    bodies = [binlog.send("orders", row | {"note": 1}, "c", gtid="uuid:1"), binlog.send("orders", row, gtid="uuid:2")]
    bodies.append(binlog.send("orders", row, gtid="uuid:2", ts_ms=binlog.ms, file="mysql-bin.237400"))
    for batch in batches:
        feed(backends, [bodies[number] for number in batch])
    assert rows(backends, "SELECT _version, note FROM history.kds_orders") == [(1, 1), (2, 2)]
