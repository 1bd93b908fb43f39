"""`kds-cdc ingest` of a million events, beside the peers."""

import os
import sys

import polars as pl

from benchmarks.harness import ROOT, installation, kds, middle, ratio, scratch, timed
from benchmarks.streams import Stream, recorded, write

MILLION = 1_000_000
ROUNDS = int(os.getenv("BENCH_ROUNDS", "3"))
WEEK = Stream(260, 1, "week")


def ingest():
    """The demo's week, and a day's service for 20, 200 and 2,000 stores and without schema blocks."""
    streams = {
        "week": WEEK,
        **{f"{stores} stores": Stream.of(stores, MILLION) for stores in (20, 200, 2_000)},
        "schemaless": Stream.of(200, MILLION, "schemaless"),
    }
    return {name: _contest(stream) for name, stream in streams.items()}


def _contest(stream):
    runs = {"kds-cdc": [], "dlt": [], "duckdb": []}
    with scratch() as folder:
        events = write(folder / "events.ndjson", stream.bodies())
        for _ in range(ROUNDS):
            with installation(stream) as backends:
                runs["kds-cdc"].append(kds("ingest", events))
                stream.check(backends)
            for peer in ("dlt", "duckdb"):
                runs[peer].append(run_peer(peer, stream, events))
    results = {name: middle(own) for name, own in runs.items()}
    return {"events": stream.events, **results, "times_dlt": ratio(results["dlt"], results["kds-cdc"])}


def run_peer(name, stream, events, *arguments):
    with scratch() as folder:
        result = timed(sys.executable, ROOT / "benchmarks" / f"peer_{name}.py", events, folder, *arguments)
        orders = pl.scan_parquet(folder / "orders", hive_partitioning=False).filter(~pl.col("deleted"))
        wanted = len(recorded(stream.name).truth("orders")) * stream.lanes * stream.laps
        assert orders.select(pl.len()).collect().item() == wanted, name
    return result
