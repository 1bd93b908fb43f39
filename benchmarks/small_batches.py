"""What a live feed consists of: 2,000 events over 200 tenants, in a process that has already started."""

import os
import subprocess
import sys
import time
from itertools import islice
from statistics import median

from benchmarks.harness import ROOT, installation, kds, ratio, scratch
from benchmarks.streams import Stream, but_devices, write
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.cli.pipeline import run_counted
from kds_cdc.layers.landing_raw.landing import land
from kds_cdc.scheduling.sweep import sweep

STORES, EVENTS = 200, 2_000
WARM_BATCHES, BATCHES = 10, 9


def small():
    """Beside dlt, on a new installation's first morning."""
    stream = Stream(STORES, 1)
    with scratch() as folder, installation(stream) as backends:
        ours = _batches(backends, stream, folder, first_lap=0)
        events = write(
            folder / "events.ndjson", islice(but_devices(stream.bodies()), EVENTS * (WARM_BATCHES + BATCHES))
        )
        peer = [sys.executable, ROOT / "benchmarks" / "peer_dlt.py", events, folder]
        cycles = subprocess.check_output(peer, env=os.environ | {"PEER_BATCH": str(EVENTS)}).split()
    theirs = {"seconds": round(median(map(float, cycles[WARM_BATCHES:])), 2)}
    return {"kds-cdc": ours, "dlt": theirs, "times_dlt": ratio(theirs, ours)}


def growth():
    """After 2 days, and after 20."""
    results = {}
    for days in (2, 20):
        stream = Stream(STORES, days, is_daily=True)
        with scratch() as folder, installation(stream) as backends:
            ingest = kds("ingest", write(folder / "events.ndjson", stream.bodies()))
            batch = _batches(backends, Stream(STORES, days + 1, is_daily=True), folder, first_lap=days)
            results[days] = {"events": stream.events, "ingest": ingest, "batch": batch}
    return results | {"ratio": {name: ratio(results[20][name], results[2][name]) for name in ("ingest", "batch")}}


def _batches(backends, stream, folder, first_lap):
    """Each is landed and swept as a Dagster run, with its materializations. The rest of the day is then checked."""
    bodies, seconds = but_devices(stream.bodies(first_lap)), []
    kds("ingest", write(folder / "events.ndjson", islice(bodies, EVENTS * WARM_BATCHES)))
    for _ in range(BATCHES):
        messages = Messages(list(islice(bodies, EVENTS)), Origin.FILE, "benchmark")
        os.sync()
        started = time.perf_counter()
        land(backends, messages)
        assert run_counted(backends, "run", lambda observer: sweep(backends, observer))[1] == {}
        seconds.append(time.perf_counter() - started)
    kds("ingest", write(folder / "events.ndjson", stream.bodies(first_lap)))
    stream.check(backends)
    return {"seconds": round(median(seconds), 2), "slowest": round(max(seconds), 2)}
