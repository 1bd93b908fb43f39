"""When work is due, how it is shared out and recorded, and whom a fault stops."""

import re
import shutil
import time
import tomllib
from collections import Counter, defaultdict
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import pytest
import time_machine
from sqlalchemy import update

from kds_cdc.backends import Backends
from kds_cdc.backends.state import tables
from kds_cdc.catalog.batches import TENANT_LAYERS, Layer, now, unobserved
from kds_cdc.errors import UnavailableError
from kds_cdc.layers.tenant_raw.promotion import promote
from kds_cdc.scheduling import sweep as sweeping
from kds_cdc.scheduling.replay import replay
from kds_cdc.scheduling.sweep import due_shards, sweep
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import register
from kds_cdc_tests.delivery.checks import assert_recovers, assert_settled, keys
from kds_cdc_tests.delivery.story import BINLOG, STORES, Story

LANDING, RAW, LOAD, STAGING, CURATED, EXPORT = Layer


def reaching(layer, backends, **options):
    """The tenants that a sweep, as the sensor starts it, takes to the layer."""
    seen = []
    assert sweep(backends, seen.extend, due_only=True, **options) == {}
    return [batch.tenant_id for batch in seen if batch.layer is layer]


@pytest.fixture
def clock(monkeypatch):
    """Sets the time by which sweeps judge what is due."""
    return lambda moment, seconds=0: monkeypatch.setattr(sweeping, "now", lambda: moment + timedelta(seconds=seconds))


def orders(story, store, count=1):
    return [story.change("orders", f"{store}-{story.events}", store_guid=store) for _ in range(count)]


def test_a_sweep_is_due_at_500_events_or_after_10_seconds_and_takes_every_tenant(story, clock):
    backends = story.backends
    promote(backends, unobserved)
    clock(story.land(orders(story, "north", 499)).landed_at, 9.9)
    assert due_shards(backends) == []
    story.land(orders(story, "west"))
    assert due_shards(backends) == [0]
    assert reaching(EXPORT, backends) == ["north", "west"]

    first = story.land(orders(story, "west")).landed_at
    story.land(orders(story, "south"))
    clock(first, 9.9)
    assert due_shards(backends) == []
    clock(first, 10)
    assert due_shards(backends) == [0]
    assert reaching(EXPORT, backends) == ["south", "west"]


@pytest.mark.parametrize("shards", [1, 2])
def test_the_deployed_settings_sweep_every_5_minutes_and_export_every_15(home, shards):
    """The stores send at different times, and an unknown one's messages become overdue minute by minute."""
    deployed = tomllib.loads((Path(__file__).parents[2] / "deploy" / "kds-cdc.toml").read_text())
    story = Story(Backends(Settings(**deployed, wait_seconds=60, sweep_shards=shards)))
    backends, stores = story.backends, [f"store-{n}" for n in range(5)]
    register(backends, dict.fromkeys(stores, "acme"))
    promote(backends, unobserved)
    sweeps, exports, minutes = defaultdict(list), defaultdict(list), 30 // shards
    with time_machine.travel(time.time(), tick=False) as clock:
        for minute in range(minutes + 1):
            for shard in range(shards):
                if shard in due_shards(backends):
                    sweeps[shard].append(minute)
                    for store in reaching(EXPORT, backends, shard=shard):
                        exports[store].append(minute)
                    story.land(orders(story, "unknown"))
            assert due_shards(backends) == []
            story.land(orders(story, stores[minute % 5]) + orders(story, "unknown"))
            clock.shift(60)
    assert sweeps == {shard: list(range(5, minutes + 1, 5)) for shard in range(shards)}
    assert exports == {store: list(range(15, minutes + 1, 15)) for store in stores}


def test_the_export_keeps_a_slower_cadence_and_then_takes_every_change(home, clock):
    story = Story(Backends(Settings(batch_seconds=0, export_seconds=3600)))
    for _ in range(2):
        story.land()
        assert reaching(EXPORT, story.backends) == []
    assert [one.layer for one in story.backends.state.batches.backlog()] == [CURATED] * 3
    assert due_shards(story.backends) == []
    clock(now(), 3600)
    assert reaching(EXPORT, story.backends) == list(STORES)
    assert_settled(story)


def test_work_that_was_stamped_while_the_clock_was_ahead_is_due(home, clock):
    story = Story(Backends(Settings(export_seconds=3600)))
    backends = story.backends
    promote(backends, unobserved)
    story.land()
    clock(now(), -86_400)
    assert due_shards(backends) == [0]
    assert reaching(CURATED, backends) == list(STORES)
    assert due_shards(backends) == [0]
    assert reaching(EXPORT, backends) == list(STORES)


def test_a_replaced_export_folder_stays_on_s3_until_a_sweep_after_its_grace_period(home, make_bucket):
    story = Story(Backends(Settings(lake_url=make_bucket()))).play()
    backends = story.backends
    first = keys(backends.lake, "curated/")
    story.play()
    assert first < keys(backends.lake, "curated/")
    assert due_shards(backends) == []

    backends.state.database.execute(update(tables.garbage).values(due_at=now()))
    assert due_shards(backends) == []
    assert reaching(EXPORT, backends, shard=0) == []
    pointers = backends.lake.get([key for key in keys(backends.lake, "current/") if key.endswith(".txt")])
    named = {url.removeprefix(backends.lake.url()) for pointer in pointers for url in pointer.decode().split()}
    assert keys(backends.lake, "curated/") == {key for key in named if key.startswith("curated/")}


def test_shards_cover_each_tenant_once_and_skip_one_that_is_held(home):
    story = Story(Backends(Settings(batch_seconds=0, sweep_shards=4)))
    backends, stores = story.backends, [f"store-{n}" for n in range(30)]
    register(backends, dict.fromkeys(stores, "acme"))
    story.land([story.change("orders", store, store_guid=store) for store in stores])
    promote(backends, unobserved)
    assert due_shards(backends) == [0, 1, 2, 3]
    with backends.state.leases.hold(stores[:1], 3600, wait=False):
        shares = [reaching(LOAD, backends, layers=[LOAD], shard=shard) for shard in range(4)]
    assert all(shares)
    assert Counter(store for share in shares for store in share) == Counter(stores[1:])


def test_each_batch_names_its_upstream_and_its_objects_have_the_agreed_keys(story):
    backends, seen, landed = story.backends, [], []
    for _ in range(2):
        landed.append(story.land())
        sweep(backends, seen.extend, layers=[RAW, LOAD])
    sweep(backends, seen.extend)
    last = max(int(re.search(rb'"pos": (\d+)', body)[1]) for body in story.sent if b"west-1-bump" in body)

    upstream = [batch.id for batch in landed]
    for layer in TENANT_LAYERS:
        own = backends.state.batches.kept(layer, ["west"])
        assert own == [batch for batch in seen if (batch.layer, batch.tenant_id) == (layer, "west")]
        assert [name for batch in own for name in batch.upstream_ids] == upstream
        assert backends.state.batches.latest(layer, ["west"]) == {"west": own[-1]}
        assert backends.state.checkpoints.positions(layer, ["west"]) == {"west": f"{BINLOG}:{last}:0"}
        upstream = [batch.id for batch in own]

    shapes = {
        RAW: r"raw/{tenant}/source_type=kds_cdc/\d{{4}}/\d\d/\d\d/batch_id={id}/entity=\w+/[^/]+",
        LOAD: r"load/{tenant}/entity=\w+/batch_id={id}/created_at=\d{{8}}T\d{{6}}Z/[^/]+\.parquet",
        EXPORT: r"curated/{tenant}/entity=\w+/dt=\d{{4}}-\d\d-\d\d/batch_id={id}/[^/]+\.parquet",
    }
    for layer, shape in shapes.items():
        for batch in backends.state.batches.kept(layer, ["west"]):
            pattern = shape.format(tenant="company_id=zenith/tenant_id=west", id=batch.id)
            assert len(batch.objects) == (4 if layer is EXPORT else 3)  # bumps fill two curated tables
            assert all(re.fullmatch(pattern, key) for key in batch.objects)
            assert batch.objects.keys() <= keys(backends.lake)


@contextmanager
def replaced(path, by):
    aside = path.parents[len(path.parts) - path.parts.index("home") - 1] / "aside"
    shutil.move(path, aside)
    by(path)
    yield
    if path.exists():
        path.rmdir() if path.is_dir() else path.unlink()
    shutil.move(aside, path)


def _garble(path):
    path.write_bytes(b"rubbish" * 2000)


def _lose(path):
    pass


WEST = "company_id=zenith/tenant_id=west"
FAULTS = {
    "corrupt RAW": (f"lake/raw/{WEST}/**/entity=orders/*", _garble, RAW),
    "missing RAW": (f"lake/raw/{WEST}/**/entity=items/*", _lose, RAW),
    "corrupt load file": (f"lake/load/{WEST}/entity=orders/*/*/*", _garble, LOAD),
    "missing load file": (f"lake/load/{WEST}/entity=items/*/*/*", _lose, LOAD),
    "corrupt database": ("warehouse/zenith.duckdb", _garble, RAW),
    "folder for a database": ("warehouse/zenith.duckdb", lambda path: path.mkdir(), RAW),
    "file for a load folder": (f"lake/load/{WEST}", _garble, RAW),
    "file for an export folder": (f"lake/curated/{WEST}", _garble, RAW),
    "file for a pointer folder": (f"lake/current/entity=kitchen_orders/{WEST}", _garble, RAW),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_stops_only_its_tenant_which_rests_and_catches_up_once_it_is_repaired(home, fault):
    pattern, damage, reached = FAULTS[fault]
    template = "{company_id}" if "database" in fault else "kds"
    story = Story(Backends(Settings(batch_seconds=0, database_template=template))).play()
    backends, seen = story.backends, []
    story.land()
    sweep(backends, unobserved, layers=[RAW, reached])
    with replaced(max(home.glob(pattern)), damage):
        assert sweep(backends, seen.extend, due_only=True).keys() == {"west"}
        assert [batch.tenant_id for batch in seen if batch.layer is EXPORT] == ["north", "south"]
        assert backends.state.tenants.failing()["west"].retry_at > now()
        assert due_shards(backends) == []
    assert_recovers(story)


def test_a_replay_repairs_a_tenant_whose_files_are_beyond_repair(story, home):
    backends = story.backends
    story.land()
    promote(backends, unobserved)
    _garble(max(home.glob(FAULTS["corrupt RAW"][0])))
    assert sweep(backends, unobserved).keys() == {"west"}
    assert replay(backends, LANDING, unobserved, tenants=["west"]) == {}
    assert_settled(story, replayed=True)


def test_a_broken_database_stops_only_its_tenants_in_a_replay(home):
    story = Story(Backends(Settings(database_template="{company_id}"))).play()
    with replaced(home / "warehouse/zenith.duckdb", _garble):
        for source in (RAW, STAGING):
            seen = []
            assert replay(story.backends, source, seen.extend).keys() == {"west"}
            assert [batch.tenant_id for batch in seen if batch.layer is EXPORT] == ["north", "south"]
    assert_recovers(story)


def test_an_outage_is_noted_until_a_sweep_gets_through_the_warehouse(story, home):
    backends = story.play().backends
    story.land()
    with replaced(home / "warehouse/kds.duckdb", _garble):
        with pytest.raises(UnavailableError) as outage:
            sweep(backends, unobserved)
        sweep(backends, unobserved, layers=[RAW, LOAD])
    assert backends.state.notes.get("outage")["error"] == str(outage.value)
    assert_recovers(story)
    assert backends.state.notes.get("outage") is None


def test_a_corrupt_ledger_stops_nobody(story, home):
    story.play()
    _garble(max(home.glob("lake/ledger/*/*/*/*")))
    assert story.play().differences() == []
