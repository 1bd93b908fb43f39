"""What grows with an installation's age. It trades for 90 days on a simulated clock, with the default settings."""

import math
import os
import shutil
import sys
import time
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import islice
from statistics import median
from unittest.mock import patch

import time_machine
from sqlalchemy import event

from benchmarks.harness import kds, scratch
from benchmarks.streams import Stream, but_devices
from kds_cdc.backends import Backends
from kds_cdc.backends.objects.local import LocalStore
from kds_cdc.catalog.batches import Layer, Window
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.layers.landing_raw.landing import land
from kds_cdc.operations.housekeeping.tasks import TASKS
from kds_cdc.orchestration.instance import open_instance
from kds_cdc.orchestration.runs import run_here
from kds_cdc.orchestration.upkeep import DAILY_TASKS, keep_house
from kds_cdc.scheduling.replay import replay
from kds_cdc.scheduling.sweep import sweep
from kds_cdc.settings import Settings
from kds_cdc_tests.truth import query

STORES, DAYS = 52, 90
SERVICES = (11, 15, 19)
"""The hours in which a third of the day's messages land, in ten receives, and are swept."""
REPEATS = 5
HOURLY = [name for name in TASKS if name not in DAILY_TASKS]


def ageing():
    """Both ages are measured at the end, in turn, on copies. So a drift of the machine's speed meets both alike."""
    first_day = datetime.now(UTC).replace(hour=0, minute=0) - timedelta(days=DAYS + 1)
    with scratch() as folder, _files_on_the_clock():
        homes = {day: folder / f"day-{day}" for day in (DAYS // 2, DAYS)}
        age(homes, first_day, folder)
        return measure(homes, first_day, folder)


def age(homes, first_day, folder):
    with time_machine.travel(first_day) as clock, _home_in(folder) as backends:
        kds("tenants", "import", Stream(STORES, 1).write_tenants(folder / "tenants.csv"))
        for day in range(DAYS):
            for hour, bodies in zip(SERVICES, _services(day), strict=True):
                clock.move_to(first_day + timedelta(days=day, hours=hour))
                _land(backends, bodies)
                _sweep(backends)
                clock.shift(timedelta(hours=2))
                _keep_house(backends, HOURLY)
            _keep_house(backends, [])
            if home := homes.get(day + 1):
                backends.state.database.engine.dispose()
                shutil.copytree(backends.settings.home, home)


def measure(homes, first_day, folder):
    runs = {day: [] for day in homes}
    for _ in range(REPEATS):
        for day, home in homes.items():
            with _copy_of(home, folder) as backends:
                runs[day].append(_next_morning(backends, first_day, day))
    results = {}
    for day, home in homes.items():
        medians = {name: median(run[name] for run in runs[day]) for name in runs[day][0]}
        results[f"day {day}"] = {
            f"{name} megabytes": _megabytes(home / name) for name in ("state", "dagster")
        } | medians
    early, late = results.values()
    results["ratio"] = {name: round(late[name] / early[name], 2) for name in early if early[name]}
    with _copy_of(homes[DAYS], folder) as backends:
        return results | {f"commands on day {DAYS}": _commands(backends, DAYS)}


def _next_morning(backends, first_day, day):
    tenant_id, replayed = min(backends.state.tenants.all()), (first_day + timedelta(days=5)).replace(tzinfo=None)
    window = Window(replayed, replayed + timedelta(days=1))
    figures = {}
    with time_machine.travel(first_day + timedelta(days=day, hours=8)) as clock:
        figures |= _measured("daily housekeeping", backends, partial(_keep_house, backends, []))
        clock.shift(timedelta(hours=3))
        _land(backends, _services(day)[0])
        figures |= _measured("sweep", backends, partial(_sweep, backends))
        clock.shift(timedelta(hours=2))
        figures |= _measured("hourly housekeeping", backends, partial(_keep_house, backends, HOURLY))
        one_day = partial(replay, backends, Layer.TENANT_RAW, tenants=[tenant_id], window=window)
        figures |= _measured("replay of a day", backends, partial(run_here, backends, "replay", one_day))
    next_day = ["--since", window.until.isoformat(), "--until", (window.until + timedelta(days=1)).isoformat()]
    as_command = kds("replay", "--from", "tenant_raw", "--tenant", tenant_id, *next_day)
    return figures | {"replay of a day, as a command, seconds": as_command["seconds"]}


def _commands(backends, days):
    """Whole processes. `verify` fails unless every layer agrees, before and after the deletions."""
    orders = query(backends, "SELECT COUNT(*) AS n, COUNT(DISTINCT business_date) AS days FROM curated.kitchen_orders")
    assert orders[0]["days"] >= days, orders
    one, other = sorted(backends.state.tenants.all())[:2]
    first, second = query(
        backends, "SELECT guid, email FROM staging.kds_customers WHERE email <> '' ORDER BY 1 LIMIT 2"
    )
    commands = {
        "status": ["status"],
        "trace": ["trace", first["guid"]],
        "replay one tenant from tenant_raw": ["replay", "--from", "tenant_raw", "--tenant", one],
        "replay one tenant from landing": ["replay", "--from", "landing", "--tenant", one],
        "erase": ["erase", second["guid"]],
        "tenants remove": ["tenants", "remove", other, "--reason", "closed", "--yes"],
        "housekeeping": ["housekeeping"],
        "verify": ["verify"],
    }
    results = {name: kds(*arguments) for name, arguments in commands.items()}
    before = _megabytes(backends.settings.home / "landing")
    with patch.dict(os.environ, KDS_CDC_RAW_DAYS="80"):
        results["first retention"] = kds("housekeeping", "--only", "retention")
    landing = {"landing megabytes": before, "after retention": _megabytes(backends.settings.home / "landing")}
    return results | landing | {"events": backends.state.outcomes()["landed"]}


def _services(day):
    """The stations are set up on the first day."""
    lap = Stream(STORES, day + 1, is_daily=True).bodies(first_lap=day)
    bodies = list(but_devices(lap) if day else lap)
    size = math.ceil(len(bodies) / len(SERVICES))
    return [bodies[start : start + size] for start in range(0, len(bodies), size)]


def _land(backends, bodies):
    remaining = iter(bodies)
    while some := list(islice(remaining, len(bodies) // 10 + 1)):
        land(backends, Messages(some, Origin.QUEUE, "benchmark"))


def _sweep(backends):
    assert run_here(backends, "run", partial(sweep, backends)) == {}


def _keep_house(backends, tasks):
    with open_instance(backends.settings) as instance:
        keep_house(backends, instance, tasks, dry_run=False)


def _measured(name, backends, work):
    """Requests are counted as S3 would have them: one for each object, and for each thousand keys of a listing."""
    counts = Counter()

    def each(real, store, items):
        counts["requests"] += len(items)
        return real(store, items)

    def listing(real, store, *arguments):
        is_outermost = sys._getframe(1).f_code.co_name != "walk_from"  # it calls itself for each folder
        counts["requests"] += is_outermost
        for number, found in enumerate(real(store, *arguments), 1):
            counts["requests"] += is_outermost and not number % 1_000
            yield found

    def wrapped(method, wrapper):
        real = getattr(LocalStore, method)
        return patch.object(LocalStore, method, lambda *arguments: wrapper(real, *arguments))

    def on_statement(*_):
        counts["statements"] += 1

    event.listen(backends.state.database.engine, "before_cursor_execute", on_statement)
    with (
        wrapped("get", each),
        wrapped("put", each),
        wrapped("swap", each),
        wrapped("versions", each),
        wrapped("walk_from", listing),
    ):
        os.sync()
        started = time.perf_counter()
        work()
        seconds = round(time.perf_counter() - started, 3)
    event.remove(backends.state.database.engine, "before_cursor_execute", on_statement)
    return {
        f"{name} seconds": seconds,
        f"{name} requests": counts["requests"],
        f"{name} statements": counts["statements"],
    }


@contextmanager
def _files_on_the_clock():
    """Housekeeping goes by when a file was written, which the file system takes from the real clock."""
    real = LocalStore.put

    def put(store, objects):
        real(store, objects)
        for key in objects:
            os.utime(store.url(key), (time.time(), time.time()))

    with patch.object(LocalStore, "put", put):
        yield


@contextmanager
def _copy_of(home, folder):
    """Objects are never changed in their place on the disk, so links to them will do."""
    copy = folder / "home"
    for part in home.iterdir():
        if part.is_dir():
            shutil.copytree(
                part, copy / part.name, copy_function=os.link if part.name in ("landing", "lake") else shutil.copy2
            )
    with _home_in(folder) as backends:
        yield backends


@contextmanager
def _home_in(folder):
    """Always at one path, or the first sweep would spend its time on a move of the home."""
    with patch.dict(os.environ, KDS_CDC_HOME=str(folder / "home")):
        backends = Backends(Settings.load())
        yield backends
    backends.state.database.engine.dispose()
    shutil.rmtree(folder / "home")


def _megabytes(folder):
    return round(sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6, 1)
