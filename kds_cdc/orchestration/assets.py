"""The six layers as assets. Materializing a partition does its pending work and leaves it whole, or redoes it."""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from functools import partial
from posixpath import dirname

import dagster as dg
from pydantic import Field

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import TENANT_LAYERS, Failures, Layer, unobserved
from kds_cdc.orchestration.catalog import SPECS
from kds_cdc.orchestration.partitions import start_of
from kds_cdc.orchestration.runs import perform

REPLAY_JOB = "replay_tenants"
"""A run of this job always replays. Dagster does not give a job's own config to every run over a partition range."""


class LayerConfig(dg.Config):
    replay: bool = Field(False, description="Rebuild the selected layers from the layer above them.")


# Both assets record their materializations in bulk, and so yield nothing.


@dg.multi_asset(specs=[SPECS[Layer.LANDING_RAW]], backfill_policy=dg.BackfillPolicy.single_run())
def landing_hours(context: dg.AssetExecutionContext, backends: dg.ResourceParam[Backends]) -> Iterator[None]:
    """Checks that what landed in these hours is still there. Only intake writes to landing."""

    def work() -> Failures:
        return {hour: fault for hour in context.partition_keys if (fault := _fault_of_hour(backends, hour))}

    perform(context.op_execution_context, backends, work, layers=[Layer.LANDING_RAW], partitions=context.partition_keys)
    yield from ()


def _fault_of_hour(backends: Backends, hour: str) -> str | None:
    if not (start := start_of(hour)):  # the UI lets anyone add a partition
        return "Not an hour. Write one like 2026-05-01-18:00."
    batches = backends.state.landing.between(start, start + timedelta(hours=1, microseconds=-1))
    named = {key for batch in batches for key in batch.objects}
    listed = backends.landing.walk(sorted({f"{dirname(key)}/" for key in named}))
    if gone := named.difference(found.key for found in listed):
        return f"{len(gone):,} landing object(s) are gone, such as {min(gone)}. Restore them from a backup."
    return None


@dg.multi_asset(
    specs=[SPECS[layer] for layer in TENANT_LAYERS], can_subset=True, backfill_policy=dg.BackfillPolicy.single_run()
)
def tenant_layers(
    context: dg.AssetExecutionContext, config: LayerConfig, backends: dg.ResourceParam[Backends]
) -> Iterator[None]:
    """Takes the selected tenants through the selected layers, all in one step."""
    from kds_cdc.operations.proof.restoring import make_whole
    from kds_cdc.scheduling.replay import replay

    layers = [layer for layer in TENANT_LAYERS if dg.AssetKey(layer.value) in context.selected_asset_keys]
    keys = context.partition_keys
    is_replay = config.replay or context.job_name == REPLAY_JOB
    stage = partial(replay, backends, layers[0].upstream) if is_replay else partial(make_whole, backends)

    def work() -> Failures:
        left_out = _left_out(backends, keys)
        active = [key for key in keys if key not in left_out]
        failures = stage(unobserved, tenants=active, layers=layers) if active else {}
        left_out |= _left_out(backends, active)  # the stages pass over one that is paused meanwhile
        return _stuck_above(backends, active, layers) | failures | left_out

    perform(context.op_execution_context, backends, work, layers=layers, partitions=keys)
    yield from ()


def _stuck_above(backends: Backends, keys: Sequence[str], layers: Sequence[Layer]) -> Failures:
    """The tenants that fail above these layers. The layers have nothing to do for them, but must not turn green."""
    failing, chosen = backends.state.tenants.failing(), set(keys)
    return {
        one.tenant_id: failing[one.tenant_id].error
        for one in backends.state.batches.backlog()
        if one.tenant_id in failing and one.tenant_id in chosen and layers[-1] in Layer(one.layer).below
    }


def _left_out(backends: Backends, keys: Sequence[str]) -> Failures:
    """The partitions that no work is done for, and that must therefore not turn green."""
    known, paused = backends.state.tenants.all().keys(), backends.state.tenants.paused()
    strays = {key: "Not a tenant. Register it with `kds-cdc tenants add`." for key in keys if key not in known}
    return {key: "It is paused. Use `kds-cdc tenants resume` first." for key in keys if key in paused} | strays
