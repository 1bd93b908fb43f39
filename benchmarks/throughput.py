"""`kds-cdc ingest` beside the peers, and as streams and history grow."""

import sys
from itertools import islice

import polars as pl

from benchmarks.harness import ROOT, installation, kds, middle, ratio, scratch, timed
from benchmarks.streams import Stream, write
from kds_cdc_tests.captures import capture

MILLION = 1_000_000
SMALL_BATCH = 2_000


def ingest():
    """A million events for 200 stores, beside dlt and plain DuckDB."""
    return _contest(Stream.of(200, MILLION), rounds=3)


def shapes():
    """The same without schema blocks, and for 20 and 2,000 stores."""
    streams = {
        "schemaless": Stream.of(200, MILLION, "schemaless"),
        "20 stores": Stream.of(20, MILLION),
        "2,000 stores": Stream.of(2_000, MILLION),
    }
    return {name: _contest(stream, rounds=1) for name, stream in streams.items()}


def growth():
    """Ten times the events, and then a small batch on ten times the history."""
    small, large = (_history(Stream(200, laps)) for laps in (2, 20))
    ratios = {name: ratio(large[name], small[name]) for name in small if name != "events"}
    ratios["batch for all stores, but for the export"] = ratio(
        large["batch for all stores"], small["batch for all stores"], "but for the export"
    )
    return {
        "small": small,
        "large": large,
        "ratios": ratios | {"memory": ratio(large["ingest"], small["ingest"], "megabytes")},
    }


def _contest(stream, rounds):
    runs = {"kds-cdc": [], "dlt": [], "duckdb": []}
    with scratch() as folder:
        events = write(folder / "events.ndjson", stream.bodies())
        for _ in range(rounds):
            with installation(stream) as backends:
                runs["kds-cdc"].append(kds("ingest", events))
                stream.check(backends)
            for peer in ("dlt", "duckdb"):
                runs[peer].append(_peer(peer, stream, events))
    results = {name: middle(own) for name, own in runs.items()}
    return {"events": stream.events, **results, "times_dlt": ratio(results["dlt"], results["kds-cdc"])}


def _peer(name, stream, events):
    with scratch() as folder:
        result = timed(sys.executable, ROOT / "benchmarks" / f"peer_{name}.py", events, folder)
        orders = pl.scan_parquet(folder / "orders", hive_partitioning=False).filter(~pl.col("deleted"))
        wanted = len(capture(stream.name).truth("orders")) * stream.lanes * stream.laps
        assert orders.select(pl.len()).collect().item() == wanted, name
    return result


def _history(stream):
    """All the rows are of one day, so a small batch exports the whole history of each store that it touches."""
    longer = Stream(stream.stores, stream.laps + 1)
    with scratch() as folder, installation(stream) as backends:
        file = folder / "events.ndjson"
        results = {"events": stream.events, "ingest": kds("ingest", write(file, stream.bodies()))}
        next_lap = list(longer.bodies(stream.laps))
        one_lane = (next_lap[lane :: stream.lanes] for lane in range(3))
        results["batch for 4 stores"] = middle([_batch(backends, file, own) for own in one_lane])
        rest = iter(next_lap)
        results["batch for all stores"] = middle([_batch(backends, file, rest) for _ in range(5)])
        kds("ingest", write(file, rest))
        longer.check(backends)
    return results


def _batch(backends, file, bodies):
    result = kds("ingest", write(file, islice(bodies, SMALL_BATCH)))
    exports = backends.state.batches.latest("export", backends.state.tenants.all()).values()
    last = max(exports, key=lambda batch: batch.id)
    return result | {"but for the export": result["seconds"] - (last.finished_at - last.started_at).total_seconds()}
