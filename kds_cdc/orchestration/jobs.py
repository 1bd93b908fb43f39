"""The jobs. Partition ranges must be contiguous, so work on any set of tenants is a plain op."""

import time

import dagster as dg
from pydantic import Field

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import TENANT_LAYERS, Failures, Layer, unobserved
from kds_cdc.orchestration.assets import REPLAY_JOB, tenant_layers
from kds_cdc.orchestration.liveness import PROCESS_TAG, SHARD_TAG
from kds_cdc.orchestration.runs import TIME_LIMIT, perform
from kds_cdc.support import interpreter

OUTAGE_TAG = "kds_cdc/outage"

# From a sensor's tick to a working run takes 4 to 9 s, so a run stays for work that falls due meanwhile. Once it is
# `RELIEF_SECONDS` old the sensor starts the next, and it leaves when that has begun, so that no message waits for one.
RELIEF_SECONDS = 60
STAY_SECONDS = 120
IDLE_SECONDS = 6
POLL_SECONDS = 0.2


class SweepConfig(dg.Config):
    """With neither field, a sweep does everything that is pending."""

    shard: int | None = Field(default=None, description="Take this shard's due tenants, as the sensor does.")
    tenants: list[str] | None = Field(default=None, description="Take these tenants' promoted work, due or not.")


@dg.op
def sweep_tenants(context: dg.OpExecutionContext, config: SweepConfig, backends: dg.ResourceParam[Backends]) -> None:
    from kds_cdc.scheduling.sweep import sweep

    interpreter.tune()

    def work() -> Failures:
        try:
            if config.tenants is not None:
                removed = backends.state.tenants.removed()  # one may have gone since the sensor chose it
                tenants = backends.state.tenants.known([one for one in config.tenants if one not in removed])
                return sweep(backends, unobserved, tenants=tenants, layers=Layer.TENANT_RAW.below)
            if config.shard is not None:
                return _sweep_while_due(context, backends, config.shard)
            return sweep(backends, unobserved)
        except Exception:  # no tenant's own fault, so a run that started at once would meet it too
            context.instance.add_run_tags(context.run.run_id, {OUTAGE_TAG: "true"})
            raise

    perform(context, backends, work)


def _sweep_while_due(context: dg.OpExecutionContext, backends: Backends, shard: int) -> Failures:
    from kds_cdc.scheduling.sweep import due_shards, sweep

    started = worked = time.monotonic()
    while time.monotonic() < min(started + STAY_SECONDS, worked + IDLE_SECONDS):
        if shard in due_shards(backends):
            if worked > started and _is_relieved(context, shard):
                break
            if failures := sweep(backends, unobserved, due_only=True, shard=shard):
                return failures
            worked = time.monotonic()
        time.sleep(POLL_SECONDS)
    return {}


def _is_relieved(context: dg.OpExecutionContext, shard: int) -> bool:
    """Whether a later run has begun to sweep the shard."""
    started = dg.RunsFilter(tags={SHARD_TAG: str(shard)}, statuses=[dg.DagsterRunStatus.STARTED])
    newest = context.instance.get_runs(started, limit=1)
    return any(run.run_id != context.run.run_id and PROCESS_TAG in run.tags for run in newest)


@dg.job(name="sweep", description="Takes tenants with pending work through every layer, in one run.")
def sweep_job() -> None:
    sweep_tenants()


materialize_job = dg.define_asset_job(
    "materialize_tenants",
    dg.AssetSelection.assets(tenant_layers).without_checks(),
    description="Does the pending work of the chosen tenants, and rebuilds what they have lost.",
    run_tags=TIME_LIMIT,
)

replay_job = dg.define_asset_job(
    REPLAY_JOB,
    dg.AssetSelection.assets(*(layer.value for layer in TENANT_LAYERS[1:])).without_checks(),
    description="Rebuilds the chosen tenants' load files, warehouse rows and export from their RAW.",
    run_tags=TIME_LIMIT,
)
