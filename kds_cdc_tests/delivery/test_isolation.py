"""A folder or prefix that refuses one tenant stops that tenant alone, until it is mended."""

import errno
import re

import pytest
from sqlalchemy import update

from kds_cdc.backends.state import tables
from kds_cdc.catalog.batches import Layer, now, unobserved
from kds_cdc.errors import KdsError, UnavailableError
from kds_cdc.layers.tenant_raw.promotion import promote
from kds_cdc.operations.tenants import move
from kds_cdc.scheduling.replay import replay
from kds_cdc.scheduling.sweep import due_shards, sweep
from kds_cdc_tests.commands import kds, kds_json
from kds_cdc_tests.delivery.checks import assert_recovers, assert_settled, keys
from kds_cdc_tests.delivery.story import Story
from kds_cdc_tests.rig.crashes import How, Worker, crash_points
from kds_cdc_tests.rig.denials import denied, folders_denied, prefixes_denied
from kds_cdc_tests.truth import query

WEST = "company_id=zenith/tenant_id=west"
ZONES = {"raw": "normalized_load", "load": "normalized_load", "curated": "export", "current": "export"}


def wests(zone):
    return re.compile(rf"\b{zone}/(entity=\w+/)?{WEST}/").search


def assert_only_west_stops(story, layer):
    seen = []
    story.land()
    failures = sweep(story.backends, seen.extend)
    assert failures.keys() == story.backends.state.tenants.failing().keys() == {"west"}
    assert failures["west"].startswith(f"{layer}: ")
    assert sorted(batch.tenant_id for batch in seen if batch.layer is Layer.EXPORT) == ["north", "south"]
    assert due_shards(story.backends) == []
    return failures["west"]


def let_garbage_fall_due(backends):
    backends.state.database.execute(update(tables.garbage).values(due_at=now()))


@pytest.mark.parametrize("zone", ZONES)
def test_a_denied_folder_or_prefix_stops_only_its_tenant(any_story, request, zone):
    story, store = any_story.play(), any_story.backends.lake
    if store.is_remote:
        denial = prefixes_denied(wests(zone), store.client, request.getfixturevalue("redshift_rig").s3)
    else:
        denial = folders_denied(wests(zone))
    with denial:
        assert_only_west_stops(story, ZONES[zone])
    assert_recovers(story)
    assert keys(store, "undelivered/") == set()
    assert not [key for key in keys(store) if "_probe" in key]


@pytest.mark.parametrize("code", [errno.EPERM, errno.EROFS])
def test_a_row_that_leaves_a_tenant_with_no_writable_folder_reaches_its_new_one(story, code):
    story.play(3)  # an order of the third round is west's, and moves in the fourth
    holders = "SELECT tenant_id FROM staging.kds_orders WHERE guid = 'mover-2' ORDER BY 1"
    with folders_denied(lambda path: "west" in path, code):
        assert_only_west_stops(story, "normalized_load")
        assert [row["tenant_id"] for row in query(story.backends, holders)] == ["north", "west"]
    assert_recovers(story)
    assert [row["tenant_id"] for row in query(story.backends, holders)] == ["north"]


@pytest.mark.parametrize(("zone", "layer"), [("load", "staging"), ("curated", "export")])
def test_a_prefix_that_only_redshift_is_denied_stops_only_its_tenant(production, redshift_rig, zone, layer):
    story = Story(production)
    with prefixes_denied(wests(zone), redshift_rig.s3):
        assert "IAM role" in assert_only_west_stops(story, layer)
    assert_recovers(story)


def test_a_tenant_that_was_left_out_of_the_granted_folders_is_no_outage(story):
    story.play()
    with folders_denied(lambda path: "/load/" in path and "company_id=acme" not in path):
        assert_only_west_stops(story, "normalized_load")
    assert_recovers(story)


def test_run_and_status_name_the_tenant_whose_raw_folder_is_a_file(story, home):
    blocker = home / "lake/raw" / WEST
    blocker.parent.mkdir(parents=True)
    blocker.touch()
    story.land()
    result = kds("run", status=1)
    assert f"west: normalized_load: Cannot use {blocker}" in result.stderr
    assert "1 tenant(s) failed" in result.stderr
    assert re.search(r"west.*Not a directory", kds("status", status=None).output, re.DOTALL)
    blocker.unlink()
    assert kds_json("run")["failed_tenants"] == {}
    assert_settled(story)


def test_a_replay_from_landing_delivers_the_files_that_it_supersedes(story):
    with folders_denied(wests("raw")):
        assert_only_west_stops(story, "normalized_load")
    assert replay(story.backends, Layer.LANDING_RAW, unobserved) == {}
    assert_recovers(story, replayed=True)
    assert keys(story.backends.lake, "undelivered/") == set()


def test_a_tenant_moves_only_once_its_raw_files_are_delivered(story):
    backends = story.backends
    with folders_denied(wests("raw")):
        assert_only_west_stops(story, "normalized_load")
        with pytest.raises(KdsError, match="west"):
            move.move(backends, move.target(backends, "west", "other", None), unobserved)
    assert_recovers(story)
    assert move.move(backends, move.target(backends, "west", "other", None), unobserved) == {}
    assert not [key for key in keys(backends.lake) if WEST in key or key.startswith("undelivered/")]


def test_a_crash_at_any_write_of_a_delivery_loses_and_strands_nothing(story):
    backends = story.backends

    def crashed(crash):
        story.land([story.change("orders", f"order-{story.events}", store_guid="west")])
        with folders_denied(wests("raw")):
            promote(backends, unobserved)
        assert len(keys(backends.lake, "undelivered/")) == 1
        worker = Worker(backends.settings, crash).run(
            lambda own: sweep(own, unobserved, layers=[Layer.NORMALIZED_LOAD])
        )
        backends.state.database.execute(tables.leases.delete())  # the process that held them is this one
        assert sweep(backends, unobserved, layers=[Layer.NORMALIZED_LOAD]) == {}
        assert keys(backends.lake, "undelivered/") == set()
        return worker

    for crash in crash_points(crashed(None).writes, [How.DEATH]):
        crashed(crash)
    assert_recovers(story)


def test_garbage_that_one_tenant_denies_is_kept_for_later_and_holds_nothing_up(any_story):
    backends, garbage = any_story.backends, any_story.backends.state.garbage
    unused = [f"load/{WEST}/unused", "load/company_id=acme/tenant_id=north/unused"]
    backends.lake.put(dict.fromkeys(unused, b""))
    garbage.add(unused)
    with denied(backends.lake, wests("load")):
        assert sweep(backends, unobserved) == {}
    assert keys(backends.lake, "load/") == garbage.listed(unused) == {unused[0]}
    assert due_shards(backends) == []

    let_garbage_fall_due(backends)
    with denied(backends.lake, lambda path: "/load/" in path), pytest.raises(UnavailableError, match="load/"):
        sweep(backends, unobserved)
    let_garbage_fall_due(backends)
    assert sweep(backends, unobserved) == {}
    assert keys(backends.lake, "load/") == garbage.listed(unused) == set()
