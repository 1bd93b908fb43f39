"""Large streams, made of many copies of a capture, and the check of what the pipeline made of them.

A lane is one copy's stores, and a lap is one more copy's rows for each lane. Every guid is drawn afresh, but keeps its
lane and the last twelve digits of the original. That is how a result of any size is compared with MySQL's tables.
"""

import json
import random
import re
import tempfile
from collections import Counter
from dataclasses import dataclass
from datetime import date, timedelta
from functools import cache
from pathlib import Path

import polars as pl

import kds_cdc
from kds_cdc.backends import Backends
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import FOLDER, Capture, capture, feed, register
from kds_cdc_tests.truth import CURATED, differences, query

_GUID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_COORDINATES = re.compile(rb'"file":"[^"]+","pos":\d+,"row":\d+')
_SOURCE_TIMES = re.compile(rb'"ts_ms":\d+(,"snapshot":.*?)"ts_us":\d+,"ts_ns":\d+')
_BUILT_IN_TABLE = re.compile(rb'"table":"(orders|items|item_bumps|customers|devices)"')
_EPOCH_TIME = re.compile(rb'((?:_time|"ts_[mun]s)":)(17\d{8})')
_EVENTS_PER_FILE = 40_000
_FIRST_SECOND = 1_781_280_000


class _Week(Capture):
    """The demo's week, without the tables that need declaring."""

    exempt = ("kitchen_orders/*",)  # tickets span a change of the clocks, so only a stopwatch could check them

    @property
    def bodies(self):
        return [body for body in super().bodies if _BUILT_IN_TABLE.search(body)]

    def truth(self, table):
        rows = map(json.loads, (FOLDER.parent / "demo_truth" / f"{table}.ndjson").read_bytes().splitlines())
        return {row["guid"].lower(): row for row in rows}


def recorded(name):
    return _Week(Path(kds_cdc.__file__).with_name("demo_capture")) if name == "week" else capture(name)


@dataclass(frozen=True)
class Stream:
    stores: int
    laps: int
    name: str = "service"
    is_daily: bool = False
    """Each lap is a day later than the one before."""

    @classmethod
    def of(cls, stores, events, name="service"):
        """A stream with at least this many events."""
        return cls(stores, -(-events // cls(stores, 1, name).events), name)

    @property
    def lanes(self):
        return self.stores // len(recorded(self.name).companies)

    @property
    def events(self):
        return self.lanes * self.laps * len(_templates(self.name))

    def bodies(self, first_lap=0):
        """The lanes take turns event by event, as restaurants that trade at the same time do."""
        index = first_lap * self.lanes * len(_templates(self.name))
        for lap in range(first_lap, self.laps):
            later = lap * self.is_daily * 86_400
            templates = [(head, _moved(template, later)) for head, template in _templates(self.name)]
            copies = [self._guids(lane, lap) for lane in range(self.lanes)]
            for head, template in templates:
                for values in copies:
                    file, place = divmod(index, _EVENTS_PER_FILE)
                    values[b"file"], values[b"pos"] = 500_000 + file, 4 + 512 * place
                    values[b"second"] = _FIRST_SECOND + later + index // 1_000
                    index += 1
                    yield head + template % values

    def write_tenants(self, path):
        stores = [store.encode() for store in recorded(self.name).companies]
        copies = (self._guids(lane, 0) for lane in range(self.lanes))
        rows = (
            f"{guids[store].decode()},company-{lane // 10}" for lane, guids in enumerate(copies) for store in stores
        )
        path.write_text("\n".join(["store_guid,company_id", *rows]))
        return path

    def check(self, backends):
        """Staging, curated and the export must hold each of the capture's rows once per copy, in its own lane."""
        for table, wanted in _verified(self.name).items():
            copies = self.lanes * self.laps
            assert _summary(backends, table, is_daily=self.is_daily) == Counter(
                {row: count * copies for row, count in wanted.items()}
            ), table
        for name, key in CURATED.values():
            curated = query(backends, f"SELECT tenant_id, COUNT(*) AS n FROM curated.{name} GROUP BY tenant_id")
            files = [found.key for found in backends.lake.walk(["curated/"]) if f"/entity={name}/" in found.key]
            exported = pl.read_parquet(backends.lake.get(files), columns=["tenant_id", key])["tenant_id"]
            assert dict(exported.value_counts().rows()) == {row["tenant_id"]: row["n"] for row in curated}, name
        outcomes = backends.state.outcomes()
        assert outcomes.pop("landed") == sum(outcomes.values())
        assert not outcomes["pending"] + outcomes["waiting"]

    def _guids(self, lane, lap):
        stores = {store.encode() for store in recorded(self.name).companies}
        of_row, of_store = random.Random(f"{lane}/{lap}"), random.Random(lane)
        guids = {}
        for guid in _originals(self.name):
            draw, turn = (of_store, 0) if guid in stores else (of_row, lap)
            guids[guid] = b"%08x-%04x-%04x-%04x-%s" % (
                draw.getrandbits(32),
                lane,
                turn,
                draw.getrandbits(16),
                guid[24:],
            )
        return guids


def but_devices(bodies):
    """The captures rename a station, which changes every item that it has ever made. That is no ordinary batch."""
    return (body for body in bodies if b'"table":"devices"' not in body)


def write(path, bodies):
    with path.open("wb") as file:
        file.writelines(body + b"\n" for body in bodies)
    return path


def _moved(template, seconds):
    return _EPOCH_TIME.sub(lambda found: b"%s%d" % (found[1], int(found[2]) + seconds), template)


@cache
def _originals(name):
    return sorted({guid for body in recorded(name).bodies for guid in _GUID.findall(body)})


@cache
def _templates(name):
    templates = []
    for body in recorded(name).bodies:
        cut = body.index(b'"before":')
        text = _GUID.sub(rb"%(\g<0>)s", body[cut:].replace(b"%", b"%%"))
        text = _COORDINATES.sub(rb'"file":"mysql-bin-changelog.%(file)d","pos":%(pos)d,"row":0', text)
        times = rb'"ts_ms":%(second)d000\1"ts_us":%(second)d000000,"ts_ns":%(second)d000000000'
        templates.append((body[:cut], text if name == "week" else _SOURCE_TIMES.sub(times, text, count=1)))
    return templates


@cache
def _verified(name):
    """The summaries of the capture itself, once it has been compared with MySQL's tables cell by cell."""
    with tempfile.TemporaryDirectory() as folder:
        embedded = dict.fromkeys(("queue_url", "landing_url", "lake_url", "state_url", "warehouse_url"))
        # The copies' deletes come on the day of their rows, and the capture's months later.
        purges = {} if name == "week" else {"purge_after_seconds": 10**9}
        backends = Backends(Settings(home=Path(folder), **purges, **embedded))
        register(backends, recorded(name).companies)
        feed(backends, recorded(name).bodies)
        assert differences(backends, recorded(name)) == []
        tables = [*(f"staging.kds_{table}" for table in CURATED), *(f"curated.{name}" for name, _ in CURATED.values())]
        return {table: _summary(backends, table, copied=False) for table in tables}


def _summary(backends, table, copied=True, is_daily=False):
    """How often each row occurs, once its guids are reduced to what they share with the original."""
    (sample,) = query(backends, f"SELECT * FROM {table} LIMIT 1")
    skipped = ("company_id", "curated_batch_id", "curated_revision")
    names = sorted(name for name in sample if name not in skipped and (name == "_deleted" or name[0] != "_"))
    guids = [name for name in names if name.endswith(("guid", "tenant_id"))]
    values = ", ".join(f'SUBSTRING("{name}", 25, 12)' if name in guids else f'"{name}"' for name in names)
    key = "guid" if "guid" in sample else next(key for name, key in CURATED.values() if table == f"curated.{name}")
    own_lane = f"WHERE SUBSTRING({key}, 10, 4) = SUBSTRING(tenant_id, 10, 4)" if copied else ""
    groups = ", ".join(map(str, range(1, len(names) + 2)))
    counted = f"SELECT {values}, SUBSTRING({key}, 15, 4), COUNT(*) FROM {table} {own_lane} GROUP BY {groups}"
    with backends.warehouse.read("kds") as session:
        rows = session.rows(counted)
    summary = Counter()
    for *row, lap, count in rows:
        days = int(lap, 16) if is_daily else 0
        summary[tuple(_moved_back(table, name, value, days) for name, value in zip(names, row, strict=True))] += count
    return summary


def _moved_back(table, column, value, days):
    if isinstance(value, date) and table.startswith("curated."):
        return value - timedelta(days)
    is_epoch = column.endswith("_time") and isinstance(value, int) and value > _FIRST_SECOND // 2
    return value - days * 86_400 if is_epoch else value
