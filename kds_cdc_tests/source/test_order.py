import random
from itertools import permutations
from typing import NamedTuple

import polars as pl
import pytest

from kds_cdc.debezium import conflicts, events, order
from kds_cdc.debezium.envelope import Reader
from kds_cdc.debezium.versions import versions_of
from kds_cdc.layers.tenant_raw import truncations
from kds_cdc.operations.health.figures import measure
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import capture, feed, register, scrambled
from kds_cdc_tests.source.binlog import START_MS, Binlog, encode, rewritten
from kds_cdc_tests.source.histories import History
from kds_cdc_tests.source.support import STORES, outcomes, promote, staged
from kds_cdc_tests.truth import differences

HOUR = 3_600


class At(NamedTuple):
    """One version of a row. Times are in seconds."""

    made: float | None
    number: int | None
    pos: int = 500
    server: int = 1
    sent: float | None = None
    base: str = "bin"
    op: str = "u"
    row: int = 0
    gtid: int | None = None
    follows: bool = False
    """Its before image is what the version before it left."""

    def body(self, guid, note):
        file = self.number and f"{self.base}.{self.number:06d}"
        made, sent = self.made, self.made if self.sent is None else self.sent
        source = {"file": file, "pos": self.pos, "row": self.row, "server_id": self.server}
        source["ts_ms"] = None if made is None else START_MS + int(made * 1000)
        image = {"guid": guid, "store_guid": "a", "note": note}
        before = image | {"note": note - 1} if self.follows else image
        envelope = Binlog().envelope("orders", self.op, before, image, **source, gtid=self.gtid and f"uuid:{self.gtid}")
        return encode(envelope | {"ts_ms": START_MS + int(sent * 1000)}, False)


def snapshot(made, number, pos=500, sent=None):
    return At(made, number, pos, server=0, sent=sent, op="r")


LAST_WINS = {
    "another server, lower number": [At(0, 900), At(1, 2, server=2)],
    "another server, in the same second": [At(0, 900, sent=0.1), At(0, 899, server=2, sent=0.2)],
    "another base name": [At(0, 900), At(1, 899, base="binlog")],
    "the first server returns": [At(0, 900), At(1, 950, server=2), At(2, 900, 600)],
    "the first server returns, reset": [At(0, 900), At(1, 950, server=2), At(2, 1)],
    "a restore keeps the id": [At(0, 237_363), At(1, 1)],
    "a restore keeps the id, low numbers": [At(0, 4), At(1, 1)],
    "a restore goes back within one file": [At(0, 900), At(HOUR, 900, 100)],
    "a restore outgrows the old position": [At(0, 900), At(HOUR, 899), At(HOUR + 1, 901)],
    "a restore, seen by a connector whose clock is behind": [At(0, 3), At(HOUR, 2, sent=1)],
    "a restore lands between jittered versions": [At(5, 900, 100), At(0, 900, 900, sent=6), At(HOUR, 900, 500)],
    "two restores": [At(0, 900), At(HOUR, 800), At(2 * HOUR, 799)],
    "a new snapshot after a restore": [At(0, 900), snapshot(HOUR, 899)],
    "a new snapshot, then changes": [At(0, 900), snapshot(HOUR, 1), At(HOUR - 1, 1, 600, server=2, sent=HOUR + 1)],
    "a failover after a snapshot": [snapshot(0, 900), At(HOUR, 899, server=2)],
    "a change at the snapshot's own place": [snapshot(1, 900), At(0, 900, sent=2)],
    "a snapshot that took an hour": [snapshot(HOUR, 900), At(0, 901, sent=HOUR + 1)],
    "a snapshot stamped in the wrong time zone": [snapshot(8 * HOUR, 900, sent=0), At(5, 900, 600)],
    "jitter": [At(50, 900), At(0, 900, 600)],
    "jitter across a rotation": [At(5, 1), At(0, 2)],
    "jitter across rotations of a new server": [At(5, 1), At(0, 3, sent=6)],
    "a long statement": [At(HOUR, 900), At(0, 903, sent=HOUR + 1)],
    "long statements, sent again": [At(200, 900), At(100, 901, sent=201), At(200, 900, sent=300), At(0, 902, sent=301)],
    "a long statement on a new server": [At(HOUR, 1), At(0, 3, sent=HOUR + 1)],
    "the number grows a digit": [At(0, 999_999), At(0, 1_000_000, 4)],
    "a compressed transaction": [At(0, 900, row=3, sent=0.1), At(0, 900, row=0, sent=0.2)],
    "a key update": [At(0, 900, op="d"), At(0, 900, op="c")],
    "no source time": [At(0, 900), At(None, 1_200, sent=5)],
    "no coordinates on the older": [At(0, None), At(HOUR, 900)],
    "no coordinates on the newer": [At(0, 900), At(HOUR, None)],
    "a snapshot without coordinates": [At(0, 900), snapshot(HOUR, None)],
    "a quick restore": [At(0, 900, 9_000), At(20, 900, 500, follows=True), At(40, 900, 600, follows=True)],
    "a failover after a snapshot in the wrong time zone": [snapshot(8 * HOUR, 900, sent=0), At(HOUR, 2, server=2)],
    "one timestamp in the future": [At(0, 900, 100), At(HOUR, 900, 200, sent=5), At(20, 900, 300)],
    "a failover after a timestamp in the future": [At(HOUR, 900, sent=0), At(20, 2, server=2)],
    "a new server whose clock is behind": [At(30, 900), At(5, 2, server=2, sent=31)],
    "an old server's event that is sent late": [At(0, 900, sent=2 * HOUR), At(HOUR, 2, server=2)],
    "two writers": [At(1, 900, 100), At(0, 900, 200, server=2, sent=1.2)],
    "a replica with lower numbers": [At(5, 42, gtid=100), At(0, 31, sent=6, gtid=101)],
    "a replica sends an older transaction": [At(0, 42, sent=90, gtid=100), At(0, 31, gtid=101)],
    "a restore gives out the same GTIDs": [At(0, 42, gtid=100), At(HOUR, 1, gtid=90)],
    "both clocks jump, and only the images tell": [At(HOUR, 900, 200), At(20, 900, 300, follows=True)],
    "no coordinates on either": [At(0, None, 900), At(1, None, 5)],
}


def test_the_last_version_wins_in_every_order_of_arrival(backends):
    register(backends, STORES)
    streams = {
        f"{case}-{n}": (name, [versions[place].body(f"{case}-{n}", place) for place in arrival])
        for case, (name, versions) in enumerate(LAST_WINS.items())
        for n, arrival in enumerate(permutations(range(len(versions))))
    }
    for turn in range(4):
        promote(backends, [bodies[turn] for _, bodies in streams.values() if turn < len(bodies)])
    feed(backends, [])
    notes = staged(backends, "orders", "note")
    assert {name for key, (name, bodies) in streams.items() if notes.get(key) != len(bodies) - 1} == set()


@pytest.mark.parametrize("name", LAST_WINS)
def test_the_last_version_wins_within_one_batch(name):
    versions = LAST_WINS[name]
    frame = events.parse(Reader(Settings().catalog), [version.body("x", n) for n, version in enumerate(versions)])
    found = list(versions_of(order.with_evidence(frame.with_columns(baseline=False))))
    for arrived in permutations(found):
        assert next(conflicts.newest_first(arrived)) is found[-1]


def test_frames_and_pairs_agree_on_what_is_plainly_later():
    history, draw = History(random.Random(1), 400), random.Random(1)
    frame = events.parse(Reader(Settings().catalog), history.bodies())
    frame = order.with_evidence(frame.with_columns(baseline=pl.Series([draw.random() < 0.3 for _ in frame["op"]])))
    versions = list(versions_of(frame))
    for distance in (1, 2, 30, -1):
        verdicts = frame.select(order.is_plainly_later(pl.col, lambda name, by=distance: pl.col(name).shift(by)))
        places = range(max(distance, 0), len(versions) + min(distance, 0))
        wanted = [versions[place].is_plainly_after(versions[place - distance]) for place in places]
        assert verdicts.to_series().gather(places).to_list() == wanted
        assert distance < 0 or set(wanted) == {True, False}


class Series(NamedTuple):
    first_number: int
    server_id: int = 1
    base: str = "mysql-bin-changelog"
    later: int = 0
    """Seconds added to the source's times, which span only two in a capture."""


FAILOVERS = {
    "another server": [Series(237_363), Series(7, 2)],
    "another base name": [Series(237_363), Series(237_000, base="binlog")],
    "the first server returns": [Series(237_363), Series(1, 2, later=1), Series(237_366, later=2)],
    "a restore": [Series(237_363), Series(1)],
    "a restore with low numbers": [Series(2), Series(1, later=HOUR)],
}


@pytest.mark.parametrize("name", FAILOVERS)
@pytest.mark.parametrize(("parts", "shifts_envelopes"), [(1, True), (3, False)], ids=["in order", "shuffled"])
def test_a_capture_converges_across_a_failover_and_status_shows_it(backends, name, parts, shifts_envelopes):
    recorded, series = capture("service"), FAILOVERS[name]
    bodies, firsts = recorded.bodies[:], {}

    def change(index, envelope, _):
        source, part = envelope["source"], index * len(series) // len(bodies)
        now, number = series[part], int(source["file"].rpartition(".")[2])
        number += now.first_number - firsts.setdefault(part, number)
        source |= {"server_id": now.server_id, "file": f"{now.base}.{number:06d}"}
        for times in (source, envelope) if shifts_envelopes else (source,):
            times |= {unit: times[unit] + now.later * 1000**n for n, unit in enumerate(("ts_ms", "ts_us", "ts_ns"), 1)}

    bodies = rewritten(bodies, change)
    register(backends, recorded.companies)
    for part in scrambled(bodies, parts) if parts > 1 else [bodies[:900], bodies[900:]]:
        promote(backends, part)
    feed(backends, [])
    assert differences(backends, recorded) == []
    assert [epoch.server_id for epoch in measure(backends).source.epochs] == [one.server_id for one in series]


def test_jitter_starts_no_epoch_even_on_a_new_server(backends):
    recorded, draw = capture("service"), random.Random(1)

    def change(_, envelope, __):
        source = envelope["source"]
        source["ts_ms"] -= draw.choice([0, 1_000, 50_000, 600_000])
        source["file"] = f"binlog.{int(source['file'].rpartition('.')[2]) - 237_362:06d}"

    register(backends, recorded.companies)
    for part in scrambled(rewritten(recorded.bodies, change), 4):
        promote(backends, part)
    feed(backends, [])
    assert differences(backends, recorded) == []
    assert len(measure(backends).source.epochs) == 1


def test_an_epoch_between_two_snapshots_keeps_its_server(backends):
    versions = [snapshot(0, 5), At(1, 6), snapshot(2, 7), At(3, 8, server=2)]
    promote(backends, [version.body("x", 0) for version in versions[:3]])
    assert [epoch.server_id for epoch in measure(backends).source.epochs] == [1]
    promote(backends, [versions[3].body("x", 0)])
    assert [epoch.server_id for epoch in measure(backends).source.epochs] == [1, 2]


def test_a_truncation_covers_older_rows_that_come_late_but_not_those_of_a_later_epoch(backends):
    register(backends, STORES)
    log = Binlog()
    early, late, truncation = log.order("early"), log.order("late", "b"), log.send("orders", None, "t")
    after = log.order("after")
    log.server_id, log.number = 2, 1
    promote(backends, [early, log.order("failed over")])
    promote(backends, [truncation, after])
    feed(backends, [late, truncation])
    assert staged(backends, "orders").keys() == {"after", "failed over"}
    assert outcomes(backends) == {"promoted": 5, "duplicate": 1}


def test_a_truncation_that_takes_several_passes_misses_no_row_that_moves_meanwhile(backends, monkeypatch):
    monkeypatch.setattr(truncations, "ROWS_PER_PASS", 1)
    register(backends, STORES)
    log = Binlog()
    promote(backends, [log.order("o"), log.item("i1", "o"), log.item("i2", "o")])
    for guid in ("i1", "i2") * 2:
        promote(backends, [log.item(guid, "o")])
    feed(backends, [log.send("items", None, "t"), log.order("o", "b")])
    assert staged(backends, "items") == {}
