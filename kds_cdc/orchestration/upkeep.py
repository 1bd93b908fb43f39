"""The housekeeping job and its schedule."""

import dagster as dg
from pydantic import Field

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Layer
from kds_cdc.errors import InputError
from kds_cdc.orchestration.internals import prune
from kds_cdc.orchestration.lineage import History
from kds_cdc.orchestration.partitions import missing_partitions, remove_empty_hours, remove_partitions
from kds_cdc.orchestration.runs import TIME_LIMIT, safe_errors

PRUNING = "dagster"
DAILY_TASKS = ("orphans", "warehouse", PRUNING)
"""These list many folders, rewrite a day's rows or read the whole event log. The other tasks run every hour."""
DAILY_HOUR = 8
"""In UTC, when American kitchens are closed."""


class HousekeepingConfig(dg.Config):
    tasks: list[str] = Field([], description="Only these tasks, as `kds-cdc housekeeping --help` names them.")
    dry_run: bool = Field(False, description="Only count what would be done.")


def keep_house(
    backends: Backends, instance: dg.DagsterInstance, tasks: list[str], *, dry_run: bool
) -> dict[str, dict[str, int]]:
    """Run the named housekeeping tasks, or all if none is named. Returns each task's counts."""
    from kds_cdc.operations.housekeeping.tasks import TASKS, housekeep

    known = [*TASKS, PRUNING]
    if unknown := [task for task in tasks if task not in known]:
        raise InputError(f"{unknown[0][:80]!r} is not a task. Choose from: {', '.join(known)}.")
    chosen, history, pruned = tasks or known, History(backends, instance), {}
    # Dagster must have the batches before housekeeping joins or archives them
    if not dry_run:
        history.record()
    try:
        done = housekeep(backends, chosen, dry_run=dry_run)
    finally:
        if not dry_run:
            history.record()
            removed = backends.state.tenants.removed()
            remove_partitions(instance, removed.difference(missing_partitions(instance, removed)))
        if PRUNING in chosen:
            days, landing = backends.settings.dagster_history_days, dg.AssetKey(Layer.LANDING_RAW.value)
            pruned[PRUNING] = prune(instance, days, landing, dry_run=dry_run)
            if not dry_run:
                remove_empty_hours(instance)
    return done | pruned


@dg.op
def tidy(context: dg.OpExecutionContext, config: HousekeepingConfig, backends: dg.ResourceParam[Backends]) -> None:
    with safe_errors():
        context.add_output_metadata(keep_house(backends, context.instance, config.tasks, dry_run=config.dry_run))


@dg.job(
    name="housekeeping",
    description="Compacts, expires and prunes. It also carries out erasures, removals and the `raw_days` setting.",
    tags=TIME_LIMIT,
)
def housekeeping_job() -> None:
    tidy()


@dg.schedule(
    job=housekeeping_job,
    cron_schedule="17 * * * *",
    execution_timezone="UTC",
    default_status=dg.DefaultScheduleStatus.RUNNING,
)
def hourly_housekeeping(context: dg.ScheduleEvaluationContext) -> dg.RunRequest:
    """Runs the quick tasks every hour, and all of them once a day."""
    from kds_cdc.operations.housekeeping.tasks import TASKS

    is_daily = context.scheduled_execution_time.hour == DAILY_HOUR
    tasks = [] if is_daily else [task for task in TASKS if task not in DAILY_TASKS]
    return dg.RunRequest(run_config=dg.RunConfig(ops={tidy.name: HousekeepingConfig(tasks=tasks, dry_run=False)}))
