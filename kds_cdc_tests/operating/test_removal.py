"""`kds-cdc tenants remove`."""

import pytest

from kds_cdc.catalog.batches import Layer, unobserved
from kds_cdc.operations.housekeeping.tasks import housekeep
from kds_cdc.operations.privacy import removal
from kds_cdc.operations.proof.reconcile import reconcile
from kds_cdc.orchestration.instance import open_instance
from kds_cdc.scheduling.replay import replay
from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.commands import kds, kds_json
from kds_cdc_tests.delivery.checks import contents, landed_bodies
from kds_cdc_tests.operating.support import STORES, emptied, keys, only_land, orders, rebuilt
from kds_cdc_tests.proof.support import failed_checks, write_extracts
from kds_cdc_tests.proof.traces import places_with
from kds_cdc_tests.source.binlog import Binlog
from kds_cdc_tests.source.support import outcomes, staged

THEIRS = "Xq7-theirs"


def family(log, name, store, text):
    return [
        log.order(name, store, server_name=text),
        log.item(f"{name}-item", name, name=text, item_bump_guid=f"{name}-bump"),
        log.bump(f"{name}-bump", done_device_id=text),
    ]


def remove(backends, store="a"):
    return removal.remove(backends, removal.plan(backends, store), unobserved, "closed")


def test_a_removed_store_leaves_nothing_and_the_others_keep_every_byte(any_backends, tmp_path):
    backends, log = any_backends, Binlog()
    sheet = tmp_path / "tenants.csv"
    sheet.write_text(f"store_guid,company_id,name\na,north,{THEIRS}\nb,south,Kept\n")
    kds("tenants", "import", sheet)
    ours = family(log, "ours", "b", "kept")
    unreadable = [
        log.send("notices", {"store_guid": "a", "text": THEIRS}),
        log.order("bad", "a", note=THEIRS, create_time="x"),
    ]
    only_land(backends, [*family(log, "theirs", "a", THEIRS), *ours, *unreadable])
    kds("run")
    before = places_with(backends, THEIRS)
    assert kds_json("tenants", "remove", "a", "--reason", "closed", "--dry-run")["rows"]["orders"] == 1
    kds("tenants", "remove", "a", "--reason", "closed", input="n\n", status=1)
    assert places_with(backends, THEIRS) == before

    kds("tenants", "remove", THEIRS, "--reason", "closed", input="y\n")
    assert places_with(backends, THEIRS) == set()
    assert not [key for key in keys(backends.lake) if "tenant_id=a/" in key]
    assert [body for body in landed_bodies(backends) if b"payload" in body] == ours
    assert (orders(backends), list(backends.state.tenants.all())) == ({"ours": "b"}, ["b"])
    assert (outcomes(backends), failed_checks(backends)) == ({"promoted": 6, "ignored": 3}, {})
    with open_instance(backends.settings) as instance:
        assert instance.get_dynamic_partitions("tenant") == ["b"]
    assert "removed for good" in kds("tenants", "import", sheet).stderr
    assert "removed for good" in kds("tenants", "add", "a", "north", status=1).stderr


@pytest.mark.parametrize("is_rebuilt", [False, True])
def test_its_later_messages_and_their_children_are_ignored_and_cleared(backends, home, is_rebuilt):
    log = Binlog()
    register(backends, STORES)
    feed(backends, [*family(log, "old", "a", THEIRS), log.item("early", "late", name=THEIRS), log.order("ours", "b")])
    assert remove(backends) == {}
    if is_rebuilt:
        register(backends := emptied(backends, home), STORES)
        assert replay(backends, Layer.LANDING_RAW, unobserved) == {}
        assert list(backends.state.tenants.all()) == ["b"]

    feed(backends, [log.item("more", "old", name=THEIRS), log.bump("old-bump", done_device_id=THEIRS)])
    feed(backends, [*family(log, "late", "a", THEIRS)])
    assert outcomes(backends).keys() == {"promoted", "ignored"}
    assert places_with(backends, THEIRS) == {"landing"}
    housekeep(backends)
    assert (places_with(backends, THEIRS), orders(backends), failed_checks(backends)) == (set(), {"ours": "b"}, {})


def test_the_source_keeps_its_rows_which_is_no_drift(backends, tmp_path):
    log = Binlog()
    register(backends, STORES)
    feed(backends, [log.order("theirs"), log.item("i1", "theirs"), log.order("ours", "b")])
    assert remove(backends) == {}
    source = [{"guid": guid, "store_guid": store} for guid, store in (("theirs", "A"), ("ours", "b"), ("lost", "b"))]
    folder = write_extracts(tmp_path / "source", orders=source, items=[{"guid": "i1", "order_guid": "theirs"}])
    missing = {name: table.missing.named for name, table in reconcile(backends, folder).tables.items()}
    assert missing == {"orders": [{"guid": "lost"}], "items": []}


def test_rows_that_move_in_or_out_end_the_same_after_a_rebuild(backends, home):
    log = Binlog()
    register(backends, STORES)
    feed(
        backends,
        [*family(log, "left", "a", "kept"), *family(log, "leaves", "a", THEIRS), *family(log, "enters", "b", "in")],
    )
    feed(backends, [log.order("left", "b")])
    assert remove(backends) == {}
    feed(backends, [log.order("leaves", "b"), log.order("enters", "a")])
    housekeep(backends)

    assert orders(backends) == {"left": "b", "leaves": "b"}
    assert staged(backends, "items", "name") == {"left-item": "kept"}
    assert places_with(backends, THEIRS) == set()
    assert not [body for body in landed_bodies(backends) if b"enters" in body]
    before = contents(backends)
    assert contents(rebuilt(backends, home)) == before


def test_a_reason_that_cannot_be_stored_is_refused_before_the_store_is_paused(backends):
    register(backends, STORES)
    assert "not UTF-8" in kds("tenants", "remove", "a", "--yes", "--reason", "ferm\udce9", status=2).stderr
    assert not backends.state.tenants.paused()
