"""The jobs. Partition ranges must be contiguous, so work on any set of tenants is a plain op."""

import os
import socket
import time

import dagster as dg
from pydantic import Field

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import TENANT_LAYERS, Failures, Layer, Observer
from kds_cdc.errors import UnavailableError
from kds_cdc.orchestration.assets import REPLAY_JOB, tenant_layers
from kds_cdc.orchestration.runs import perform

SHARD_TAG = "kds_cdc/shard"
"""A shard's number, or `retry` for the sweep of failed tenants."""
PROCESS_TAG = "kds_cdc/process"
OUTAGE_TAG = "kds_cdc/outage"

# From a sensor's tick to a working run takes 4 to 9 s, so a sweep stays for work that falls due meanwhile.
STAY_SECONDS = 30
IDLE_SECONDS = 6
POLL_SECONDS = 0.5


class SweepConfig(dg.Config):
    """With neither field, a sweep does everything that is pending."""

    shard: int | None = Field(default=None, description="Take this shard's due tenants, as the sensor does.")
    tenants: list[str] | None = Field(default=None, description="Take these tenants' promoted work, due or not.")


@dg.op
def sweep_tenants(context: dg.OpExecutionContext, config: SweepConfig, backends: dg.ResourceParam[Backends]) -> None:
    from kds_cdc.scheduling.sweep import sweep

    def work(observer: Observer) -> Failures:
        context.instance.add_run_tags(context.run.run_id, {PROCESS_TAG: f"{socket.gethostname()}:{os.getpid()}"})
        try:
            if config.tenants is not None:
                tenants = backends.state.tenants.known(config.tenants)
                return sweep(backends, observer, tenants=tenants, layers=Layer.TENANT_RAW.below)
            if config.shard is not None:
                return _sweep_while_due(backends, config.shard, observer)
            return sweep(backends, observer)
        except UnavailableError:
            context.instance.add_run_tags(context.run.run_id, {OUTAGE_TAG: "true"})
            raise

    perform(context, backends, work)


def _sweep_while_due(backends: Backends, shard: int, observer: Observer) -> Failures:
    from kds_cdc.scheduling.sweep import due_shards, sweep

    started = worked = time.monotonic()
    while time.monotonic() < min(started + STAY_SECONDS, worked + IDLE_SECONDS):
        if shard in due_shards(backends):
            if failures := sweep(backends, observer, due_only=True, shard=shard):
                return failures
            worked = time.monotonic()
        time.sleep(POLL_SECONDS)
    return {}


@dg.job(name="sweep", description="Takes tenants with pending work through every layer, in one run.")
def sweep_job() -> None:
    sweep_tenants()


materialize_job = dg.define_asset_job(
    "materialize_tenants",
    dg.AssetSelection.assets(tenant_layers).without_checks(),
    description="Does the pending work of the chosen tenants.",
)

replay_job = dg.define_asset_job(
    REPLAY_JOB,
    dg.AssetSelection.assets(*(layer.value for layer in TENANT_LAYERS[1:])).without_checks(),
    description="Rebuilds the chosen tenants' load files, warehouse rows and export from their RAW.",
)
