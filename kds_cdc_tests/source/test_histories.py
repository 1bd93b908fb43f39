"""Set KDS_CDC_TEST_HISTORIES to draw more histories, or to `first:end` for a range of seeds."""

import json
import os
import random
from collections import defaultdict
from functools import partial

import polars as pl
import pytest

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import TENANT_LAYERS, unobserved
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.layers.landing_raw.landing import land
from kds_cdc.layers.tenant_raw import truncations
from kds_cdc.scheduling.sweep import sweep
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import feed, register, scrambled
from kds_cdc_tests.rig.crashes import Crash, How, When, Worker
from kds_cdc_tests.source.histories import MAPPED, ROWS, History
from kds_cdc_tests.source.model import AMBIGUOUS, Model
from kds_cdc_tests.truth import CURATED, exported, query

SEEDS = range(*map(int, os.getenv("KDS_CDC_TEST_HISTORIES", "6").split(":")))


def arrivals(draw, bodies):
    """The bodies, some of them twice, slightly or wholly out of order, in parts."""
    spread = draw.choice([0, 10, 10_000])
    places = [*range(len(bodies)), *draw.sample(range(len(bodies)), draw.choice([0, len(bodies) // 5]))]
    mixed = [bodies[place] for place in sorted(places, key=lambda place: place + draw.uniform(0, spread))]
    cuts = sorted(draw.sample(range(1, len(mixed)), draw.randint(1, 7)))
    return [mixed[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)]


def deliver(draw, backends, parts):
    imported_before = {store: draw.choice([0, 0, draw.randrange(len(parts))]) for store in MAPPED}
    for number, part in enumerate(parts):
        register(backends, {store: MAPPED[store] for store, at in imported_before.items() if at == number})
        land(backends, Messages(part, Origin.FILE, "test"))
        # Most sweeps stop early, which also leaves the later layers several batches at once.
        work = partial(sweep, observer=unobserved, layers=TENANT_LAYERS[: draw.choice([1, 1, 1, 2, 3, 5])])
        crash = Crash(draw.randrange(25), draw.choice(list(When)), draw.choice(list(How)))
        worker = Worker(backends.settings, crash if draw.random() < 0.3 else None).run(work)
        assert worker.crashed.is_set() or worker.result == {}
        counts = backends.state.outcomes()
        assert counts.pop("landed") == sum(counts.values()) and min(counts.values()) >= 0
    feed(backends, [])


def check(backends, history, landed):
    def rows(columns, table, where="TRUE"):
        return sorted(tuple(row.values()) for row in query(backends, f"SELECT {columns} FROM {table} WHERE {where}"))

    model = Model(history.changes, MAPPED)
    for table in ROWS:
        staged, found = model.staged(table), query(backends, f"SELECT * FROM staging.kds_{table}")
        # A database that has had no batch since `note` first came lacks that column.
        assert sorted((row["_key"], row["tenant_id"], row.get("note"), row["_deleted"]) for row in found) == staged
        name, key = CURATED[table]
        curated = query(backends, f"SELECT * FROM curated.{name}")
        assert {(row[key], row["tenant_id"]) for row in curated} == {row[:2] for row in staged}
        files = [row for _, row in exported(backends, name)]
        names = list(curated[0]) if curated else []
        assert sorted(repr([row[one] for one in names]) for row in files) == sorted(
            repr([*row.values()]) for row in curated
        )
    live = "NOT is_deleted"
    assert (
        rows("order_guid, tenant_id, item_count, ticket_seconds", "curated.kitchen_orders", live) == model.live_orders()
    )
    assert rows("item_guid, tenant_id", "curated.kitchen_order_items", live) == model.live_items()
    assert (
        rows("bump_guid, item_guid", "curated.kitchen_item_status_events", f"{live} AND is_current")
        == model.live_bumps()
    )

    distinct = {json.dumps(envelope | {"ts_ms": 0}) for envelope in history.envelopes}
    counts = backends.state.outcomes()
    assert (counts["landed"], counts["pending"], counts["duplicate"]) == (landed, 0, landed - len(distinct))
    assert counts["promoted"] + counts["waiting"] + counts["quarantined"] == len(distinct)
    stores = {model.store(table, key) for table in ROWS for key in model.tables[table]}
    assert bool(counts["quarantined"]) == (AMBIGUOUS in stores)
    assert not counts["waiting"] or stores - {*MAPPED, AMBIGUOUS}


def run(backends, seed):
    draw = random.Random(seed)
    history = History(draw, draw.choice([30, 80, 160]))
    parts = arrivals(draw, history.bodies())
    deliver(draw, backends, parts)
    check(backends, history, sum(map(len, parts)))


@pytest.fixture(autouse=True)
def _truncations_take_several_passes(monkeypatch):
    monkeypatch.setattr(truncations, "ROWS_PER_PASS", 5)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_history_in_any_order_converges_on_the_model(home, seed):
    template = "tenant_{tenant_id}" if seed % 10 == 9 else Settings().database_template
    run(Backends(Settings(database_template=template)), seed)


def version_orders(backends, parts, rows):
    """Each row's versions as promotion has ordered them, oldest first, as operation and note."""
    bodies = {}
    for part in parts:
        batch = land(backends, Messages(part, Origin.FILE, "test"))
        bodies |= {f"{batch.id}:{offset}": body for offset, body in enumerate(part)}
        sweep(backends, unobserved, layers=TENANT_LAYERS[:1])
    found = {}
    for table in ROWS:
        keys = pl.Series([key for name, key in rows if name == table])
        for head in backends.state.index.latest(table, "key", keys).to_dicts():
            names = [*(head["older"] or "").split(), f"{head['landing_id']}:{head['landing_offset']}"]
            messages = (message.get("payload", message) for message in (json.loads(bodies[name]) for name in names))
            found[table, head["key"]] = [(one["op"], (one["after"] or one["before"]).get("note")) for one in messages]
    return found


@pytest.mark.parametrize("share", range(len(SEEDS) // 6 or 1))
def test_each_rows_versions_get_their_true_order_however_they_arrive(tmp_path, share):
    """Order alone is cheap to check, so this draws many more histories, and sends them all together."""
    bodies, wanted = [], defaultdict(list)
    for seed in range(60 * (SEEDS[0] + share), 60 * (SEEDS[0] + share + 1)):
        history = History(random.Random(seed), 120, prefix=f"{seed}-", truncates=False)
        bodies += history.bodies()
        for table, op, row in history.changes:
            wanted[table, row["guid"].lower()].append((op, row.get("note")))
    at_once = version_orders(Backends(Settings(home=tmp_path / "at-once")), [bodies], wanted)
    assert {row: (found, wanted[row]) for row, found in at_once.items() if found != wanted[row]} == {}
    in_parts = version_orders(Backends(Settings(home=tmp_path / "in-parts")), scrambled(bodies, 4, share), wanted)
    assert in_parts == at_once == wanted


def test_a_history_converges_on_the_production_back_ends(production):
    run(production, -1)
