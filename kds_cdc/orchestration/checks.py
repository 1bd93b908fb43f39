"""The checks of `kds-cdc verify` as asset checks, with a job and a schedule of their own."""

from collections.abc import Iterator
from datetime import timedelta

import dagster as dg
from pydantic import Field

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import now
from kds_cdc.operations.proof.verify import CHECKS
from kds_cdc.orchestration.runs import TIME_LIMIT, safe_errors

SCHEDULED_DAYS = 2
"""Twice the schedule's interval, so that what falls across one run is whole in the next."""


class CheckConfig(dg.Config):
    days: float | None = Field(None, description="Read only this many days of tenant RAW and export. Unset: all.")


@dg.multi_asset_check(
    specs=[dg.AssetCheckSpec(check.name, asset=check.layer.value, description=check.promise) for check in CHECKS],
    can_subset=True,
)
def run_checks(
    context: dg.AssetCheckExecutionContext, config: CheckConfig, backends: dg.ResourceParam[Backends]
) -> Iterator[dg.AssetCheckResult]:
    """Each check covers every tenant. Dagster adds them to any run of their assets, where they stand aside."""
    if context.job_def.asset_layer.selected_asset_keys:
        return
    selected = {key.name for key in context.selected_asset_check_keys}
    since = None if config.days is None else now() - timedelta(days=config.days)
    for check in (check for check in CHECKS if check.name in selected):
        with safe_errors():
            verdict = check.run(backends, since)
        yield dg.AssetCheckResult(
            passed=verdict.passed,
            asset_key=check.layer.value,
            check_name=check.name,
            description=verdict.remedy,
            metadata={
                "checked": verdict.checked,
                "faults": verdict.faults,
                "named": dg.MetadataValue.json(verdict.named),
            },
        )


verify_job = dg.define_asset_job(
    "verify",
    dg.AssetSelection.all_asset_checks(),
    description="Runs every check, as `kds-cdc verify` does.",
    run_tags=TIME_LIMIT,
)

verify_daily = dg.ScheduleDefinition(
    name="verify_daily",
    job=verify_job,
    cron_schedule="17 9 * * *",
    execution_timezone="UTC",
    run_config=dg.RunConfig(ops={run_checks.op.name: CheckConfig(days=SCHEDULED_DAYS)}),
    default_status=dg.DefaultScheduleStatus.RUNNING,
)
