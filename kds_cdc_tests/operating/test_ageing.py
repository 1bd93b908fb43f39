"""What has left the state store, or has been dropped for its age, changes no row."""

from datetime import UTC, datetime, timedelta

import pytest
from sqlalchemy import func, select

from kds_cdc.backends.state import tables
from kds_cdc.catalog.batches import Layer, Window, now, unobserved
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import MissingObjectError
from kds_cdc.operations.housekeeping.tasks import housekeep
from kds_cdc.operations.tenants.move import move
from kds_cdc.scheduling.replay import replay
from kds_cdc_tests.captures import capture, feed, register, scrambled
from kds_cdc_tests.delivery.checks import contents, delete, landed_bodies
from kds_cdc_tests.delivery.story import Story
from kds_cdc_tests.operating.support import STORES, keys, orders, rebuilt
from kds_cdc_tests.proof.support import failed_checks
from kds_cdc_tests.rig.denials import folders_denied
from kds_cdc_tests.source.binlog import Binlog, encode
from kds_cdc_tests.source.support import outcomes, promote, reconfigured, staged
from kds_cdc_tests.truth import differences, query

AGED = {"housekeeping_grace_seconds": 0, "index_days": 0, "batch_history_days": 0, "load_file_days": 0}


def count(backends, table):
    return backends.state.database.scalars(select(func.count()).select_from(table))[0]


def staging(backends):
    return {name: rows for name, rows in contents(backends).items() if name.startswith("staging.")}


@pytest.mark.parametrize("name", ["edges"])
def test_a_shuffled_capture_converges_while_everything_is_archived_and_dropped(home, name):
    backends, recorded = reconfigured(raw_days=0, **AGED), capture(name)
    register(backends, recorded.companies)
    for part in scrambled(recorded.bodies, 4):
        feed(backends, part)
        housekeep(backends)
        assert count(backends, tables.latest_versions) == 0
    assert differences(backends, recorded) == []
    assert sum(landed_bodies(backends).values()) < backends.state.outcomes()["landed"]
    before = staging(backends)
    assert staging(rebuilt(backends, home)) == before


def test_archived_rows_still_move_wait_and_find_their_copies(any_backends):
    story = Story(reconfigured(**AGED))
    for _ in range(3):
        story.play()
        housekeep(story.backends)
    assert (story.differences(), outcomes(story.backends)["duplicate"]) == ([], 2)
    assert replay(story.backends, Layer.TENANT_RAW, unobserved) == {}
    assert move(story.backends, Tenant("north", "zenith", "kds"), unobserved) == {}
    assert failed_checks(story.backends) == {}


def test_a_purge_a_new_store_and_a_truncate_reach_archived_rows(home):
    backends, log = reconfigured(**AGED), Binlog()
    register(backends, STORES)
    feed(
        backends,
        [log.order("purged"), log.order("again"), log.order("kept"), log.item("i1", "again"), log.item("i2", "kept")],
    )
    feed(backends, [log.send("orders", {"guid": "again", "store_guid": "a"}, "d"), log.item("i2", "purged")])
    housekeep(backends)
    feed(
        backends,
        [log.send("orders", {"guid": "purged"}, "d"), log.send("orders", {"guid": "again", "store_guid": "b"}, "c")],
    )
    assert orders(backends) == {"again": "b", "kept": "a"}
    assert staged(backends, "items", "tenant_id") == {"i1": "b", "i2": "a"}
    assert query(backends, "SELECT _deleted, _unseen FROM staging.kds_orders WHERE _key = 'purged'") == [
        {"_deleted": True, "_unseen": False}
    ]
    housekeep(backends)
    feed(backends, [encode(log.envelope("items", "t", None, None), False)])
    assert staged(backends, "items") == {}


def test_a_new_row_reads_no_archive_and_a_lost_one_is_rebuilt(home):
    backends, log = reconfigured(**AGED), Binlog()
    register(backends, STORES)
    feed(backends, [log.order("old"), log.item("i1", "old")])
    housekeep(backends)
    delete(backends, "index/")
    feed(backends, [log.order("new"), log.item("i2", "new")])
    with pytest.raises(MissingObjectError, match="replay --from landing"):
        feed(backends, [log.order("old", "b")])
    assert replay(backends, Layer.LANDING_RAW, unobserved) == {}
    assert staged(backends, "items", "tenant_id") == {"i1": "b", "i2": "a"}


def test_a_day_of_raw_is_one_row_and_is_replayed_alone(home, time_machine):
    backends, log, days = reconfigured(batch_history_days=2), Binlog(), []
    register(backends, STORES)
    for day in range(5):
        time_machine.move_to(datetime.now(UTC).replace(hour=9) + timedelta(days=1))
        days.append(now())
        for number in range(3):
            promote(backends, [log.order(f"o{day}-{number}")])
        feed(backends, [])
    housekeep(backends)
    assert [len(batch.objects) for batch in backends.state.batches.kept(Layer.TENANT_RAW, ["a"])] == [1] * (2 + 3 * 3)

    redone = []
    assert replay(backends, Layer.TENANT_RAW, redone.extend, window=Window(days[1], days[1] + timedelta(hours=9))) == {}
    assert [batch.rows for batch in redone if batch.layer is Layer.NORMALIZED_LOAD] == [3]
    backends.lake.delete([min(key for key in keys(backends.lake, "raw/") if "entity=" in key)])
    assert list(replay(backends, Layer.TENANT_RAW, unobserved)) == ["a"]
    assert len(orders(backends)) == 15


def test_retention_drops_only_what_is_both_old_and_superseded(any_backends, time_machine):
    backends, log = reconfigured(raw_days=10), Binlog()
    register(backends, STORES)
    old = [log.order("changed", covers=1), log.order("changed", covers=2), log.order("later", covers=1)]
    deleted = [
        log.order("gone", covers=1),
        log.order("gone", covers=2),
        log.send("orders", {"guid": "gone", "store_guid": "a", "covers": 2}, "d"),
    ]
    kept = [
        log.order("idle"),
        b"not json",
        log.item("orphan", "none", quantity=1),
        log.item("orphan", "none", quantity=2),
    ]
    feed(backends, [*old, *deleted, *kept, b'{"ts_ms": 1}'])

    def versions():
        rows = query(backends, "SELECT _key, covers FROM history.kds_orders WHERE _op <> 'd' ORDER BY 1, 2")
        return [(row["_key"], row["covers"]) for row in rows]

    def pass_days(days):
        time_machine.move_to(datetime.now(UTC) + timedelta(days=days))
        return housekeep(backends, ["retention"])["retention"].get("messages_dropped")

    assert pass_days(9) is None
    young = [log.order("changed", covers=3), log.order("changed", covers=4)]
    feed(backends, young)
    before = staging(backends)
    assert (housekeep(any_backends, ["retention"]), pass_days(3)) == ({"retention": {}}, 4)
    assert landed_bodies(backends).keys() == {old[2], *deleted[1:], *kept, *young}
    assert versions() == [("changed", 3), ("changed", 4), ("gone", 2), ("idle", None), ("later", 1)]
    assert replay(backends, Layer.TENANT_RAW, unobserved) == {}
    assert (
        staging(backends),
        len(versions()),
        failed_checks(backends, "before_images_follow", "raw_objects_exist"),
    ) == (before, 5, {})

    feed(backends, [log.order("later", covers=2)])
    assert pass_days(12) == 2
    assert versions() == [("changed", 4), ("gone", 2), ("idle", None), ("later", 2)]


def test_retention_reads_landing_once_and_keeps_the_messages_of_a_tenant_that_fails(home, time_machine, monkeypatch):
    backends, log, sent = reconfigured(raw_days=1), Binlog(), []
    register(backends, STORES)
    tomorrow = datetime.now(UTC) + timedelta(days=1)
    for hour in (9, 10):
        time_machine.move_to(tomorrow.replace(hour=hour))
        sent += [log.order(f"{store}{hour}", store, covers=covers) for store in "ab" for covers in (1, 2)]
        promote(backends, sent[-4:])
    time_machine.move_to(tomorrow + timedelta(days=3))
    read, get = [], backends.landing.get
    with monkeypatch.context() as patch, folders_denied(lambda path: "tenant_id=b/" in path):
        patch.setattr(backends.landing, "get", lambda keys: read.extend(keys) or get(keys))
        assert housekeep(backends, ["retention"])["retention"]["tenants_left_for_later"] == 1
    assert sorted(read) == sorted(key for key in keys(backends.landing) if key.endswith(".parquet"))
    assert landed_bodies(backends).keys() == set(sent) - set(sent[::4])
    time_machine.move_to(tomorrow + timedelta(days=5))
    assert housekeep(backends, ["retention"])["retention"] == {"messages_dropped": 2, "raw_records_dropped": 2}
    assert landed_bodies(backends).keys() == set(sent[1::2])
