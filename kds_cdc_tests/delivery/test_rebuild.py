"""Replays that restore what was lost or edited."""

import random
import shutil
from datetime import timedelta

import pytest

from kds_cdc.backends import Backends
from kds_cdc.backends.state.batches import EXPIRED
from kds_cdc.backends.warehouse import SCHEMAS
from kds_cdc.catalog.batches import Layer, Window, now, unobserved
from kds_cdc.errors import InputError
from kds_cdc.layers.landing_raw import landing
from kds_cdc.scheduling.replay import plan, replay
from kds_cdc.scheduling.sweep import sweep
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import capture, feed, register, scrambled
from kds_cdc_tests.delivery.checks import (
    assert_settled,
    contents,
    delete,
    export_days,
    keys,
)
from kds_cdc_tests.delivery.story import BINLOG, COMPANIES, STORES, Story
from kds_cdc_tests.rig.postgres import run_sql
from kds_cdc_tests.source import test_histories as histories
from kds_cdc_tests.source.histories import MAPPED, History
from kds_cdc_tests.truth import differences, execute

LANDING, RAW, LOAD, STAGING, CURATED, EXPORT = Layer


def lose_state(backends, **settings):
    """The same installation, with an empty state store."""
    backends.state.database.engine.dispose()
    if url := backends.settings.state_url:
        run_sql(url.get_secret_value(), "DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
    else:
        shutil.rmtree(backends.settings.home / "state")
    return Backends(Settings(**settings))


def test_landing_and_the_mapping_rebuild_everything_exactly(any_backends):
    recorded = capture("edges")
    register(any_backends, recorded.companies)
    for part in scrambled(recorded.bodies, 2):
        feed(any_backends, part)
    rows, outcomes = contents(any_backends), any_backends.state.outcomes()

    delete(any_backends, "")
    execute(any_backends, *(f"DROP SCHEMA {name} CASCADE" for name in SCHEMAS))
    backends = lose_state(any_backends)
    register(backends, recorded.companies)
    assert plan(backends, LANDING, None, None)["unregistered_objects"] == 2
    assert replay(backends, LANDING, unobserved) == {}
    assert (contents(backends), backends.state.outcomes()) == (rows, outcomes)
    assert differences(backends, recorded) == []


def test_a_lost_state_store_is_rebuilt_under_the_kept_lake_and_warehouse(story):
    story.play(2)
    rows, outcomes = contents(story.backends), story.backends.state.outcomes()
    backends = story.backends = lose_state(story.backends)
    register(backends, COMPANIES)
    for source in (RAW, LOAD, STAGING):
        with pytest.raises(InputError, match="--from landing"):
            replay(backends, source, unobserved)

    assert replay(backends, LANDING, unobserved) == {}
    assert (contents(backends), backends.state.outcomes()) == (rows, outcomes)
    story.play()
    assert replay(backends, RAW, unobserved) == {}
    assert story.differences() == []


def test_messages_that_waited_too_long_are_quarantined_again_by_a_rebuild(home, monkeypatch):
    story = Story(Backends(Settings()))
    with monkeypatch.context() as patch:
        patch.setattr(landing, "now", lambda: now() - timedelta(days=2))
        story.land()
    backends = lose_state(story.backends)
    register(backends, COMPANIES)
    assert replay(backends, LANDING, unobserved) == {}
    assert [backends.state.outcomes()[name] for name in ("waiting", "quarantined")] == [0, 2]


def test_an_empty_landing_does_not_empty_the_warehouse(story, tmp_path):
    rows = contents(story.play().backends)
    backends = lose_state(story.backends, landing_url=str(tmp_path / "mistyped"))
    register(backends, COMPANIES)
    assert replay(backends, LANDING, unobserved) == {}
    assert contents(backends) == rows


def test_each_layer_restores_the_deleted_layers_below_it(story, home):
    backends = story.play(2).backends
    rows, outcomes = contents(backends), backends.state.outcomes()
    losses = {
        CURATED: lambda: None,
        STAGING: lambda: execute(backends, "DROP SCHEMA curated CASCADE"),
        LOAD: lambda: shutil.rmtree(home / "warehouse"),
        RAW: lambda: (shutil.rmtree(home / "warehouse"), delete(backends, "load/")),
        LANDING: lambda: (shutil.rmtree(home / "warehouse"), delete(backends, "")),
    }
    for source, lose in losses.items():
        lose()
        delete(backends, "curated/", "current/")
        assert replay(backends, source, unobserved) == {}
        assert (contents(backends), backends.state.outcomes()) == (rows, outcomes), source

    story.play()  # its copy of an old message is still known for one
    assert (story.differences(), backends.state.outcomes()["promoted"]) == ([], story.events)


def test_a_replay_undoes_whatever_was_edited_below_it(any_story):
    backends = any_story.play(2).backends
    rows = contents(backends)
    execute(
        backends,
        "UPDATE staging.kds_orders SET server_name = 'Mallory' WHERE guid = 'west-0'",
        "UPDATE staging.kds_orders SET server_name = 'Mallory', _revision = _revision * 2 WHERE guid = 'west-1'",
        "UPDATE staging.kds_orders SET tenant_id = 'west' WHERE guid = 'south-0'",
        "INSERT INTO staging.kds_items SELECT * FROM staging.kds_items",
        "DELETE FROM staging.kds_item_bumps WHERE tenant_id = 'north'",
        "INSERT INTO staging.kds_customers (tenant_id, _key, guid) VALUES ('north', 'extra', 'extra')",
        "INSERT INTO curated.customers (tenant_id, customer_guid) VALUES ('north', 'another')",
        "ALTER TABLE staging.kds_orders DROP COLUMN extra_0",
        "DROP TABLE curated.kitchen_order_items CASCADE",
    )
    exported = min(keys(backends.lake, "curated/"))
    backends.lake.put({exported.replace("dt=2026", "dt=1999"): backends.lake.get([exported])[0]})
    assert replay(backends, LOAD, unobserved) == {}
    assert contents(backends) == rows
    assert any_story.differences() == []


def test_a_replay_from_a_layer_that_is_gone_is_refused_and_empties_nothing(story, home):
    backends = story.play(2).backends
    days = export_days(backends)
    shutil.rmtree(home / "warehouse")
    for source, window, advice in (
        (STAGING, None, "--from tenant_raw"),
        (CURATED, None, "--from staging"),
        (RAW, Window(last=f"{BINLOG}:1500"), "without a window"),
    ):
        failures = replay(backends, source, unobserved, window=window)
        assert failures.keys() == plan(backends, source, None, window)["refused"].keys() == set(STORES)
        assert advice in failures["north"]
        assert export_days(backends) == days

    story.land()
    assert sweep(backends, unobserved).keys() == set(STORES)  # which has created the tables again
    assert replay(backends, CURATED, unobserved).keys() == set(STORES)
    assert export_days(backends) == days
    assert replay(backends, RAW, unobserved) == {}
    assert_settled(story)


def test_expired_load_files_are_made_again_even_while_they_still_exist(story):
    batches = story.play(2).backends.state.batches
    batches.change(batches.kept(LOAD, STORES)[:3], retired=EXPIRED)
    assert replay(story.backends, LOAD, unobserved) == {}
    assert story.differences() == []


@pytest.mark.parametrize("seed", histories.SEEDS[::6])
def test_any_history_is_rebuilt_from_landing_with_or_without_the_state_store(backends, home, seed):
    draw = random.Random(seed)
    history = History(draw, 80)
    parts = histories.arrivals(draw, history.bodies())
    histories.deliver(draw, backends, parts)
    outcomes = backends.state.outcomes()

    def rebuild(backends):
        shutil.rmtree(home / "warehouse")
        shutil.rmtree(home / "lake")
        register(backends, MAPPED)
        assert replay(backends, LANDING, unobserved) == {}
        histories.check(backends, history, sum(map(len, parts)))
        return backends.state.outcomes()

    assert rebuild(Backends(Settings(batch_bytes=20_000))) == outcomes
    # A row that has since lost its tenant was promoted at the time, and a new state store holds all its messages.
    fresh = rebuild(lose_state(backends))
    assert fresh == outcomes or 0 < outcomes["promoted"] - fresh["promoted"] <= fresh["waiting"] + fresh["quarantined"]
