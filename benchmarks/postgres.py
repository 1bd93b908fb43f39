"""`kds-cdc ingest` into PostgreSQL, beside dlt's PostgreSQL destination."""

from contextlib import contextmanager

from benchmarks.harness import installation, kds, middle, ratio, scratch
from benchmarks.streams import Stream, write
from benchmarks.throughput import ROUNDS, run_peer
from kds_cdc_tests.rig.postgres import postgres_server

SERVER = {"fsync": "on", "synchronous_commit": "on", "full_page_writes": "on"}
SERVER |= {"shared_buffers": "1GB", "max_wal_size": "4GB"}
"""Durable, and with the compose file's settings."""


def postgres(events=1_000_000, stores=200, rounds=ROUNDS):
    """Each run has a new server, whose memory is not counted."""
    stream, runs = Stream.of(stores, events), {"kds-cdc": [], "dlt": []}
    with scratch() as folder:
        file = write(folder / "events.ndjson", stream.bodies())
        for _ in range(rounds):
            with _server() as url, installation(stream, warehouse_url=url) as backends:
                runs["kds-cdc"].append(kds("ingest", file))
                stream.check(backends)
            with _server() as url:
                runs["dlt"].append(run_peer("dlt", stream, file, url))
    results = {name: middle(own) for name, own in runs.items()}
    return {"events": stream.events, **results, "times_dlt": ratio(results["dlt"], results["kds-cdc"])}


@contextmanager
def _server():
    """dlt wants a password, which the server does not ask for."""
    with postgres_server(**SERVER) as server:
        yield server.url(user="postgres:unused")
