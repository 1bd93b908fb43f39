"""A test copy of the database on the same server has tables of the same names."""

import shutil

import pytest

from kds_cdc.catalog.batches import Layer, unobserved
from kds_cdc.layers.tenant_raw import source_databases
from kds_cdc.scheduling.replay import replay
from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.commands import kds_json
from kds_cdc_tests.source.binlog import Binlog
from kds_cdc_tests.source.support import STORES, held, outcomes, reconfigured, staged


def from_the_copy(log):
    return [
        log.send("orders", None, "t", db="kds_test"),
        log.send("orders", {"guid": "live", "store_guid": "a"}, "d", db="kds_test"),
        log.send("orders", {"guid": "test", "store_guid": "a"}, "c", db="kds_test"),
    ]


def test_another_databases_messages_are_quarantined_under_its_name_until_it_is_listed(any_backends):
    register(any_backends, STORES)
    log = Binlog()
    first_of_all = [log.send("signals", {"id": 1}, db="kds_test"), log.send("items", None, "t", db="kds_test")]
    feed(any_backends, [*first_of_all, log.order("live"), log.order("other"), *from_the_copy(log)])
    assert staged(any_backends, "orders").keys() == {"live", "other"}
    groups = kds_json("quarantine", "list", "--cause", "other_database")["groups"]
    assert [(one["table"], one["messages"]) for one in groups] == [("kds_test.orders", 3), ("kds_test.items", 1)]

    feed(reconfigured(source_databases={"kds", "KDS_test"}), [])
    assert staged(any_backends, "orders").keys() == {"test"}
    assert outcomes(any_backends) == {"promoted": 6, "quarantined": 1}


@pytest.mark.parametrize(("database", "left", "quarantined"), [("kds_test", {"old", "new"}, 1), ("kds", {"new"}, 0)])
def test_a_truncate_that_comes_before_any_row_waits_for_the_source(backends, database, left, quarantined):
    register(backends, STORES)
    log = Binlog()
    old, truncate, new = log.order("old"), log.send("orders", None, "t", db=database), log.order("new")
    feed(backends, [truncate])
    feed(backends, [old, new])
    assert staged(backends, "orders").keys() == left
    assert (outcomes(backends)["promoted"], len(held(backends))) == (3 - quarantined, quarantined)


def test_a_rebuild_agrees_on_the_source_whatever_landed_first(home):
    backends, log = reconfigured(source_databases={"kds"}), Binlog()
    register(backends, STORES)
    feed(backends, [*from_the_copy(log), log.order("live")])
    backends.state.database.engine.dispose()
    for folder in ("state", "lake", "warehouse"):
        shutil.rmtree(home / folder)

    rebuilt = reconfigured()
    register(rebuilt, STORES)
    assert replay(rebuilt, Layer.LANDING_RAW, unobserved) == {}
    assert staged(rebuilt, "orders").keys() == {"live"}


def test_a_replay_takes_back_what_a_database_that_is_no_longer_listed_has_done(home):
    backends, log = reconfigured(source_databases={"kds", "kds_test"}), Binlog()
    register(backends, STORES)
    bodies = [log.order("live"), log.order("other"), *from_the_copy(log)]
    feed(backends, bodies + bodies[-1:])
    assert staged(backends, "orders").keys() == {"test"}

    narrowed = reconfigured(source_databases={"kds"})
    for _ in range(2):
        assert replay(narrowed, Layer.LANDING_RAW, unobserved) == {}
        assert staged(backends, "orders").keys() == {"live", "other"}
        assert outcomes(backends) == {"promoted": 2, "duplicate": 1, "quarantined": 3}

    feed(reconfigured(source_databases={"kds", "kds_test"}), [])
    assert staged(backends, "orders").keys() == {"test"}
    assert outcomes(backends) == {"promoted": 5, "duplicate": 1}


def test_another_database_can_be_ignored(home):
    backends, log = reconfigured(ignored_tables={"kds_test.*"}), Binlog()
    register(backends, STORES)
    feed(backends, [log.order("live"), *from_the_copy(log)])
    assert (outcomes(backends), held(backends)) == ({"promoted": 1, "ignored": 3}, [])


def test_an_installation_without_the_record_keeps_every_database_that_it_has_loaded(home):
    backends, log = reconfigured(source_databases=["kds", "second"]), Binlog()
    register(backends, STORES)

    def order(guid, database):
        return log.send("orders", {"guid": guid, "store_guid": "a"}, db=database)

    feed(backends, [order("o1", "kds"), order("o2", "second")])
    backends.landing.delete([source_databases.KEY])
    feed(backends := reconfigured(), [order("o3", "third"), order("o4", "second")])
    assert staged(backends, "orders").keys() == {"o1", "o2", "o4"}
