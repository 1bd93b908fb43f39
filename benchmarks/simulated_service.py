"""Real sweeps and housekeeping on the stand-ins for S3 and Redshift, on a simulated clock, with each request counted.

A sample of restaurants stands for all. The limits in events and bytes shrink with it, and the requests for its
tenants' own keys are multiplied.
"""

import random
import threading
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from unittest.mock import patch

import time_machine
from botocore.client import BaseClient

from benchmarks.harness import installation, production
from benchmarks.streams import Stream
from benchmarks.sweeps import WARM_EVENTS
from kds_cdc.catalog.batches import Layer, unobserved
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.layers.landing_raw.landing import land
from kds_cdc.operations.housekeeping.tasks import TASKS, housekeep
from kds_cdc.orchestration.jobs import IDLE_SECONDS, STAY_SECONDS
from kds_cdc.orchestration.upkeep import DAILY_TASKS
from kds_cdc.scheduling.decoder import Decoder
from kds_cdc.scheduling.sweep import due_shards, sweep
from kds_cdc.settings import Settings

SAMPLE = 20
LAUNCH_SECONDS = 60
"""From the sensor's request to a Fargate task that sweeps. An assumption."""
STEP_SECONDS, MEASURED_SECONDS = 10, 1_800
_KINDS = {"PutObject": "PUT", "CopyObject": "PUT", "ListObjectsV2": "LIST", "GetObject": "GET", "HeadObject": "GET"}
"""Deleting is free."""


@dataclass
class Service:
    hour: Counter
    """Runs, warehouse passes, exports and the workers' seconds, in an hour of service."""
    sweeps: dict[str, Counter]
    """Their requests in that hour, by the lake's top folder."""
    hourly_housekeeping: Counter
    daily_housekeeping: Counter
    gets_per_landing_object: float


def measure(restaurants, rate, sweep_seconds, settings):
    stream, scale, full = Stream(SAMPLE, 3), restaurants / SAMPLE, Settings(**settings)
    limits = {name: round(getattr(full, name) / scale) for name in ("batch_events", "batch_bytes")}
    with (
        production(),
        installation(stream, **settings | limits) as backends,
        # A worker process has its own S3 client, whose requests would not be counted.
        patch.object(Decoder, "call", lambda _, function, *arguments: function(backends, *arguments)),
        time_machine.travel(time.time()) as clock,
        _counting(scale) as requests,
    ):
        kitchens = _Kitchens(backends, stream, rate, sweep_seconds, clock)
        # From one export to another, so that no part of a cycle is counted.
        kitchens.serve_until_an_export_after(0)
        started, warm_gets = kitchens.seconds, requests["landing"]["GET"]
        kitchens.counts.clear()
        requests.clear()
        kitchens.serve_until_an_export_after(started + MEASURED_SECONDS)
        hours = (kitchens.seconds - started) / 3_600
        sweeps = {zone: _per(counts, hours) for zone, counts in requests.items() if zone != "landing"}
        promotion_gets = warm_gets + requests["landing"]["GET"]
        assert not sweep(backends, unobserved)

        housekeeping = []
        for tasks in (TASKS.keys() - DAILY_TASKS, TASKS):
            clock.shift(2 * backends.settings.housekeeping_grace_seconds)
            requests.clear()
            housekeep(backends, tasks)
            housekeeping.append((requests["landing"].pop("GET", 0), sum(requests.values(), Counter())))
        (compaction_gets, hourly), (_, daily) = housekeeping
        assert backends.state.batches.backlog() == []
    gets = (promotion_gets + compaction_gets) / kitchens.objects
    return Service(_per(kitchens.counts, hours), sweeps, hourly, daily, gets)


class _Kitchens:
    """Sends each lane's events at random moments, and starts runs as the sensor does."""

    def __init__(self, backends, stream, rate, sweep_seconds, clock):
        self._backends, self._sweep_seconds, self._clock = backends, sweep_seconds, clock
        self._draw, self._stores, self._rate = random.Random(0), stream.stores, rate
        self.seconds, self.objects, self.counts = 0, 0, Counter()
        bodies = list(stream.bodies())
        self._lanes = [iter(bodies[lane :: stream.lanes]) for lane in range(stream.lanes)]
        # The lanes are copies, so each starts at another point of the service.
        self._land([body for n, lane in enumerate(self._lanes) for body in islice(lane, WARM_EVENTS + 41 * n)])
        assert not sweep(backends, unobserved)

    def serve_until_an_export_after(self, seconds):
        while True:
            exports = self.counts["exports"]
            if due_shards(self._backends):
                self._run()
            else:
                self._wait(STEP_SECONDS)
            if self.counts["exports"] > exports and self.seconds >= seconds:
                return

    def _run(self):
        requested = self.seconds
        self._wait(LAUNCH_SECONDS)
        leaving = self.seconds + STAY_SECONDS
        while self.seconds < leaving and due_shards(self._backends):
            seen = []
            assert not sweep(self._backends, seen.extend, due_only=True, shard=0)
            layers = {batch.layer for batch in seen}
            self.counts["warehouse passes"] += not layers.isdisjoint(Layer.NORMALIZED_LOAD.below)
            self.counts["exports"] += Layer.EXPORT in layers
            self._wait(self._sweep_seconds if seen else 1)
        self.counts.update({"runs": 1, "worker seconds": self.seconds - requested + IDLE_SECONDS})

    def _wait(self, seconds):
        senders = (self._draw.choice(self._lanes) for _ in range(self._stores * seconds))
        self._land([next(lane) for lane in senders if self._draw.random() < self._rate])
        self._clock.shift(seconds)
        self.seconds += seconds

    def _land(self, bodies):
        if bodies:
            land(self._backends, Messages(bodies, Origin.FILE, "benchmark"))
            self.objects += 1


@contextmanager
def _counting(scale):
    """The requests of every client, COPY's and UNLOAD's included: in landing, and by the lake's top folder."""
    requests, lock, call = defaultdict(Counter), threading.Lock(), BaseClient._make_api_call

    def counted(client, operation, arguments):
        if kind := _KINDS.get(operation):
            key = arguments.get("Key") or arguments.get("Prefix", "")
            zone = "landing" if arguments["Bucket"] == "landing" else key.partition("/")[0]
            with lock:
                requests[zone][kind] += scale if "tenant_id=" in key else 1
        return call(client, operation, arguments)

    with patch.object(BaseClient, "_make_api_call", counted):
        yield requests


def _per(counts, hours):
    return Counter({name: count / hours for name, count in counts.items()})
