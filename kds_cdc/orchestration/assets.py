"""The six layers as assets. Materializing a partition does its pending work, or redoes it."""

from collections.abc import Iterator
from functools import partial

import dagster as dg
from pydantic import Field

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import TENANT_LAYERS, Failures, Layer, Observer
from kds_cdc.orchestration.catalog import SPECS
from kds_cdc.orchestration.runs import perform

REPLAY_JOB = "replay_tenants"
"""It replays by its name, because Dagster does not give a job's own config to every run over a partition range."""


class LayerConfig(dg.Config):
    replay: bool = Field(False, description="Rebuild the selected layers from the layer above them.")


# Both assets record their materializations in bulk, and so yield nothing.


@dg.multi_asset(specs=[SPECS[Layer.LANDING_RAW]], backfill_policy=dg.BackfillPolicy.single_run())
def landing_hours(context: dg.AssetExecutionContext, backends: dg.ResourceParam[Backends]) -> Iterator[None]:
    """Records again what has landed in these hours. Only intake writes to landing."""
    since, until = (moment.replace(tzinfo=None) for moment in context.partition_time_window)

    def work(observer: Observer) -> Failures:
        observer(backends.state.landing.between(since, until))
        return {}

    perform(context.op_execution_context, backends, work, layers=[Layer.LANDING_RAW], partitions=context.partition_keys)
    yield from ()


@dg.multi_asset(
    specs=[SPECS[layer] for layer in TENANT_LAYERS], can_subset=True, backfill_policy=dg.BackfillPolicy.single_run()
)
def tenant_layers(
    context: dg.AssetExecutionContext, config: LayerConfig, backends: dg.ResourceParam[Backends]
) -> Iterator[None]:
    """Takes the selected tenants through the selected layers, all in one step."""
    from kds_cdc.scheduling.replay import replay
    from kds_cdc.scheduling.sweep import sweep

    layers = [layer for layer in TENANT_LAYERS if dg.AssetKey(layer.value) in context.selected_asset_keys]
    keys = context.partition_keys
    is_replay = config.replay or context.job_name == REPLAY_JOB
    stage = partial(replay, backends, layers[0].upstream) if is_replay else partial(sweep, backends)

    def work(observer: Observer) -> Failures:
        # The UI lets anyone add a partition.
        known = backends.state.tenants.all()
        strays = {key: "Not a tenant. Register it with `kds-cdc tenants add`." for key in keys if key not in known}
        return strays | stage(observer, tenants=[key for key in keys if key in known], layers=layers)

    perform(context.op_execution_context, backends, work, layers=layers, partitions=keys)
    yield from ()
