"""From a message's sending to its export, under the real daemon and sensors."""

import json
import os
import time
from itertools import islice
from pathlib import Path
from statistics import quantiles
from unittest.mock import patch

import polars as pl
import psutil

from benchmarks.harness import BIN, aws, family, installation, kds, memory, postgres, scratch
from benchmarks.streams import Stream, write
from kds_cdc.backends import Backends
from kds_cdc.backends.aws import sqs_client
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import TENANT_LAYERS, Layer
from kds_cdc.layers.landing_raw import landing
from kds_cdc.settings import Settings
from kds_cdc_tests.production.daemon import is_at_rest, running
from kds_cdc_tests.rig.aws import send

RATE, GROUPS = 200, 8
MINUTES = int(os.getenv("BENCH_MINUTES", "10"))


def latency():
    """200 events a second for BENCH_MINUTES: SQS, 200 tenants, a 1 s batch age, PostgreSQL, folders and DuckDB."""
    stream = Stream.of(200, RATE * 60 * MINUTES)
    with aws(), postgres(), installation(stream, batch_seconds=1), scratch() as folder:
        queue = sqs_client().create_queue(QueueName="bench.fifo", Attributes={"FifoQueue": "true"})["QueueUrl"]
        with patch.dict(os.environ, KDS_CDC_QUEUE_URL=queue):
            backends, bodies, home = Backends(Settings.load()), stream.bodies(), Path(os.environ["DAGSTER_HOME"])
            config = home / "dagster.yaml"  # the sensor stands in for production's intake service
            config.write_text(config.read_text().replace("drain_queue: false", "drain_queue: true"))
            # In production the queue and the sender have machines of their own, so here they go first.
            with running(["nice", BIN / "dagster-daemon", "run"], folder / "daemon.log", cwd=home) as wait_for:
                send(queue, islice(bodies, 10))
                wait_for(lambda: is_at_rest(backends))
                minutes = _send_steadily(backends, queue, bodies)
                wait_for(lambda: is_at_rest(backends))
            lags = _lags(backends)
            kds("ingest", write(folder / "rest.ndjson", bodies))
            stream.check(backends)
    first = lags["sent"].min()
    for (minute,), own in lags.group_by((pl.col("sent") - first) // 60_000):
        if minute < len(minutes):
            minutes[minute]["p95"] = _percentile(own, 95)
    return {"events": lags.height, "p50": _percentile(lags, 50), "p95": _percentile(lags, 95), "minutes": minutes}


def _send_steadily(backends, queue, bodies):
    """Gives each minute's largest backlog and memory."""
    (daemon,) = (child for child in psutil.Process().children() if "dagster-daemon" in " ".join(child.cmdline()))
    minutes, started, step = [{"backlog": 0, "megabytes": 0} for _ in range(MINUTES)], time.monotonic(), 10 * GROUPS
    client = sqs_client()
    for sent in range(0, RATE * 60 * MINUTES, step):
        time.sleep(max(started + sent / RATE - time.monotonic(), 0))
        send(queue, islice(bodies, step), GROUPS, client)
        if not sent % (step * 5):
            queued = sum(one.rows for one in backends.state.batches.backlog() if one.layer == Layer.TENANT_RAW)
            backlog = backends.queue.facts().visible + backends.state.landing.backlog().rows + queued
            peaks = minutes[sent // RATE // 60]
            peaks.update(
                backlog=max(peaks["backlog"], int(backlog)), megabytes=max(peaks["megabytes"], memory(family(daemon)))
            )
    assert time.monotonic() - started < 60 * MINUTES + 5, "the sender could not keep up"
    return minutes


def _lags(backends):
    """For each promoted message, the seconds until the end of the export batch that its RAW batch led to."""
    tenant_ids = list(backends.state.tenants.all())
    ends = {}
    for layer in reversed(TENANT_LAYERS):
        batches = backends.state.batches.kept(layer, tenant_ids)
        for batch in batches:
            end = ends.setdefault((batch.id, batch.tenant_id), batch.finished_at)
            ends |= {(upstream, batch.tenant_id): end for upstream in batch.upstream_ids}
    exported = pl.DataFrame([(*key, end) for key, end in ends.items()], ["batch_id", "store", "end"], orient="row")
    promoted = pl.concat(
        pl.read_parquet(backends.lake.get([lake.ledger_key(batch_id)])).with_columns(batch_id=pl.lit(batch_id))
        for batch_id in {batch.id for batch in batches}
    ).filter("counted", outcome="promoted")
    landed = (
        landing.scan(backends, promoted["landing_id"].unique().to_list())
        .select(*landing.MESSAGE, "attributes")
        .collect()
    )
    sent = pl.Series("sent", [int(json.loads(text)["SentTimestamp"]) for text in landed["attributes"]])
    messages = promoted.join(landed.select(*landing.MESSAGE, sent), on=landing.MESSAGE)
    seconds = (pl.col("end").dt.epoch("ms") - pl.col("sent")) / 1000
    return messages.join(exported, on=["batch_id", "store"]).select("sent", seconds=seconds)


def _percentile(lags, percent):
    return round(quantiles(lags["seconds"].to_list(), n=100)[percent - 1], 1)
