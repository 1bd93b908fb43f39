"""The checks of `kds-cdc verify` as asset checks, with a job and a schedule of their own."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any

import dagster as dg
from pydantic import Field

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import now
from kds_cdc.operations.proof.verify import CHECKS, Check
from kds_cdc.orchestration import findings
from kds_cdc.orchestration.internals import last_verdict
from kds_cdc.orchestration.remedies import launch_link
from kds_cdc.orchestration.runs import TIME_LIMIT, safe_errors

SCHEDULED_DAYS = 2
"""Twice the schedule's interval, so that a row's changes on both sides of one run are all read by the next."""


_SPECS = [dg.AssetCheckSpec(check.name, asset=check.layer.value, description=check.promise) for check in CHECKS]
_SINCE = "read since"


class CheckConfig(dg.Config):
    days: float | None = Field(
        None, ge=0, le=36_500, description="Read only this many days of tenant RAW and export. Unset: all."
    )
    cover_failures: bool = Field(False, description="A check that has failed reads as far back as it did then.")


@dg.multi_asset_check(specs=[*_SPECS, findings.STATUS_CHECK], can_subset=True)
def run_checks(
    context: dg.AssetCheckExecutionContext, config: CheckConfig, backends: dg.ResourceParam[Backends]
) -> Iterator[dg.AssetCheckResult]:
    """Each check covers every tenant. Dagster adds the checks to any run of their assets, which skips them."""
    if context.job_def.asset_layer.selected_asset_keys:
        return
    selected = {key.name for key in context.selected_asset_check_keys}
    for check in (check for check in CHECKS if check.name in selected):
        since = _since(context.instance, check, config)
        with safe_errors():
            verdict = check.run(backends, since)
        stores = sorted({fault["tenant_id"] for fault in verdict.named if fault["tenant_id"]})
        facts: dict[str, Any] = {
            "checked": verdict.checked,
            "faults": verdict.faults,
            "named": dg.MetadataValue.json(verdict.named),
            _SINCE: since and since.isoformat(),
        }
        yield dg.AssetCheckResult(
            passed=verdict.passed,
            asset_key=check.layer.value,
            check_name=check.name,
            description=verdict.remedy and f"{verdict.remedy} {launch_link(verdict.remedy, stores)}",
            metadata={name: fact for name, fact in facts.items() if fact is not None},
        )
    if findings.STATUS_CHECK.name in selected:
        with safe_errors():
            result = findings.verdict(backends)
        yield result


def _since(instance: dg.DagsterInstance, check: Check, config: CheckConfig) -> datetime | None:
    """A fault must not pass merely because it has grown older than the days that the schedule reads."""
    if config.days is None:
        return None
    since = now() - timedelta(days=config.days)
    key = dg.AssetCheckKey(dg.AssetKey(check.layer.value), check.name)
    if not config.cover_failures or not (last := last_verdict(instance, key)) or last.passed:
        return since
    return min(since, datetime.fromisoformat(str(last.metadata[_SINCE].value))) if _SINCE in last.metadata else None


verify_job = dg.define_asset_job(
    "verify",
    dg.AssetSelection.checks(*(spec.key for spec in _SPECS)),
    description="Runs every check, as `kds-cdc verify` does.",
    run_tags=TIME_LIMIT,
)

verify_daily = dg.ScheduleDefinition(
    name="verify_daily",
    job=verify_job,
    cron_schedule="17 9 * * *",
    execution_timezone="UTC",
    run_config=dg.RunConfig(ops={run_checks.op.name: CheckConfig(days=SCHEDULED_DAYS, cover_failures=True)}),
    default_status=dg.DefaultScheduleStatus.RUNNING,
)
