from functools import partial

import pytest

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Layer, Window, now, unobserved
from kds_cdc.errors import InputError
from kds_cdc.scheduling.replay import plan, replay
from kds_cdc.scheduling.sweep import sweep
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.delivery.checks import assert_recovers, assert_settled, delete, kept_keys, tables
from kds_cdc_tests.delivery.story import BINLOG, STORES, Story
from kds_cdc_tests.rig.crashes import Crash, How, When, Worker
from kds_cdc_tests.truth import execute, query

LANDING, RAW, LOAD, STAGING, CURATED, EXPORT = Layer


def servers(backends):
    return {row["guid"]: row["server_name"] for row in query(backends, "SELECT * FROM staging.kds_orders")}


def test_a_tenant_without_data_is_replayed_from_any_layer(story):
    backends = story.play().backends
    register(backends, {"east": "zenith"})
    for source in (CURATED, STAGING, LOAD, STAGING):
        assert replay(backends, source, unobserved, tenants=["east"]) == {}


def test_lost_files_stop_only_their_tenant_and_load_files_are_made_again(story):
    backends = story.play().backends
    delete(backends, "raw/company_id=zenith/", "load/company_id=zenith/", "load/company_id=acme/tenant_id=north/")
    execute(backends, "UPDATE staging.kds_orders SET server_name = 'Mallory'")
    assert plan(backends, LOAD, None, None)["tenants_from_raw"] == 1

    (failure,) = replay(backends, LOAD, unobserved).items()
    assert failure[0] == "west" and "--from landing" in failure[1]
    assert [guid for guid, name in servers(backends).items() if name != "Sam"] == ["west-0"]
    assert replay(backends, LANDING, unobserved, tenants=["WEST"]) == {}
    assert story.differences() == []


def test_only_the_chosen_tenants_are_replayed_and_a_moved_row_does_not_come_back(story):
    backends = story.play(2).backends  # mover-0 has gone from north to south
    before_the_move = Window(last=f"{BINLOG}:1500")
    for source, window in ((LOAD, before_the_move), (RAW, before_the_move), (LANDING, None), (RAW, before_the_move)):
        seen = []
        assert replay(backends, source, seen.extend, tenants=["north"], window=window) == {}
        assert {batch.tenant_id for batch in seen} == {"north"}
        assert query(backends, "SELECT tenant_id FROM staging.kds_orders WHERE guid = 'mover-0'") == [
            {"tenant_id": "south"}
        ]
    assert_settled(story, replayed=True)


@pytest.mark.parametrize("source", [LANDING, RAW, LOAD])
def test_a_window_replays_only_its_part_of_the_stream(story, source):
    backends = story.play().backends
    position, moment = story.position, now()
    checkpoints = story.play().backends.state.checkpoints.positions(STAGING, STORES)
    for window, restored in ((Window(since=moment), "west-1"), (Window(last=position), "west-0")):
        execute(backends, "UPDATE staging.kds_orders SET server_name = 'Mallory' WHERE tenant_id = 'west'")
        assert replay(backends, source, unobserved, window=window) == {}
        assert [guid for guid, name in servers(backends).items() if "west" in guid and name == "Sam"] == [restored]
    assert backends.state.checkpoints.positions(STAGING, STORES) == checkpoints


def test_a_window_on_staging_rebuilds_the_tenants_that_were_active_in_it(story):
    backends, moment = story.play().backends, now()
    feed(backends, [story.change("orders", "west-0", server_name="Kim")])
    seen = []
    assert replay(backends, STAGING, seen.extend, window=Window(since=moment)) == {}
    assert {(batch.layer, batch.tenant_id) for batch in seen} == {(CURATED, "west"), (EXPORT, "west")}

    between_two_events = Window(first=f"{BINLOG}:101", last=f"{BINLOG}:102")
    assert replay(backends, LANDING, seen.extend, window=between_two_events) == {}
    assert len(seen) == 2


@pytest.mark.parametrize(
    ("source", "options", "reason"),
    [
        (EXPORT, {}, "Nothing is below"),
        (RAW, {"tenants": ["nobody"]}, "not a tenant"),
        (RAW, {"window": Window(last="yesterday")}, "binlog file"),
        (RAW, {"window": Window(first=f"{BINLOG}:9", last=f"{BINLOG}:4")}, "ends before"),
    ],
)
def test_a_request_that_cannot_be_right_is_refused(story, source, options, reason):
    with pytest.raises(InputError, match=reason):
        replay(story.backends, source, unobserved, **options)


def test_live_data_reaches_the_export_while_other_tenants_are_replayed(home):
    story = Story(Backends(Settings(batch_seconds=0))).play()
    small_groups, live = Backends(Settings(batch_bytes=1)), []

    def meanwhile(batches):
        if batches and batches[0].layer is STAGING and not live:
            story.land([story.change("orders", f"{store}-0", server_name="Kim") for store in ("north", "west")])
            assert sweep(story.backends, live.extend, due_only=True) == {}

    assert replay(small_groups, LOAD, meanwhile, tenants=["north", "south"]) == {}
    assert {batch.tenant_id for batch in live if batch.layer is EXPORT} == {"west"}
    assert_recovers(story)


def test_messages_that_land_during_a_replay_from_landing_are_kept(story):
    story.play(2)
    landed = []

    def meanwhile(batches):
        if batches and batches[0].layer is RAW and not landed:
            landed.append(story.land())

    assert replay(story.backends, LANDING, meanwhile) == {}
    assert_settled(story, replayed=True)


def test_a_paused_tenant_is_left_alone(story, caplog):
    backends = story.play().backends
    backends.state.tenants.set_paused(["west"], paused=True)
    raw = kept_keys(backends, RAW)
    with pytest.raises(InputError, match="paused"):
        replay(backends, RAW, unobserved, tenants=["west"])
    seen = []
    assert replay(backends, LANDING, seen.extend) == {}
    assert {batch.tenant_id for batch in seen} == {"north", "south"}
    assert kept_keys(backends, RAW) & raw == {key for key in raw if "tenant_id=west" in key}
    assert "1 paused" in caplog.text
    assert plan(backends, RAW, None, None)["paused"] == ["west"]


def test_the_plan_counts_what_would_be_read_and_writes_nothing(story):
    backends = story.play().backends
    worker = Worker(backends.settings).run(
        lambda backends: [plan(backends, source, ["west"], None) for source in (LANDING, RAW, LOAD, STAGING, CURATED)]
    )
    assert worker.writes == []
    assert [(one["batches"], one["rows"]) for one in worker.result[:3]] == [(1, len(story.sent)), (1, 3), (1, 3)]
    assert worker.result[3]["rebuilds"] == ["curated", "export"]
    assert plan(backends, RAW, None, Window(since=now()))["batches"] == 0


def test_a_column_that_is_declared_anew_survives_a_replay_that_dies_after_removing_it(any_story):
    any_story.play()
    backends = any_story.backends = Backends(Settings(column_types={"orders.extra_0": "double"}))
    work, removals = partial(replay, source=RAW, observer=unobserved), []

    def die_after_the_removal(write):
        if write.name == "warehouse commit" and not removals:
            removals.append(write)
            worker.crash = Crash(len(worker.writes), When.AFTER, How.DEATH)

    worker = Worker(backends.settings, on_write=die_after_the_removal)
    worker.run(work)
    assert "extra_0" not in tables(backends)["staging.kds_orders"]
    assert_recovers(any_story)
    assert str(tables(backends)["staging.kds_orders"]["extra_0"]) == "double"


def test_a_column_that_is_now_dropped_leaves_staging_only_in_a_replay_of_every_tenant(story, caplog):
    story.play()
    backends = Backends(Settings(dropped_columns={"orders.server_name"}))
    assert replay(backends, RAW, unobserved, tenants=["west"]) == {}
    assert (servers(backends)["west-0"], servers(backends)["north-0"]) == (None, "Sam")
    assert "all tenants" in caplog.text
    assert replay(backends, RAW, unobserved) == {}
    assert "server_name" not in tables(backends)["staging.kds_orders"]
