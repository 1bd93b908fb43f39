"""The operator's jobs: redrive, and housekeeping with its schedule."""

import dagster as dg
from pydantic import Field

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Failures, Observer, parse_time
from kds_cdc.errors import InputError
from kds_cdc.orchestration.internals import prune
from kds_cdc.orchestration.runs import TIME_LIMIT, perform, safe_errors

PRUNING = "dagster"
HOURLY_TASKS = ["landing", "ledgers", "load_files", "batches"]
"""The others read the whole lake or the whole event log, and so run once a day."""
DAILY_HOUR = 8
"""In UTC, when American kitchens are closed."""


class RedriveConfig(dg.Config):
    causes: list[str] = Field([], description="Only these causes, as `kds-cdc status` names them.")
    tables: list[str] = Field([], description="Only these source tables.")
    stores: list[str] = Field([], description="Only these store guids.")
    since: str | None = Field(None, description="Only what landed from this ISO time on. UTC by default.")
    until: str | None = Field(None, description="Only what landed up to this ISO time.")
    reason: str | None = Field(None, description="For the audit record.")
    dry_run: bool = Field(False, description="Only count the messages.")


@dg.op
def redrive_messages(
    context: dg.OpExecutionContext, config: RedriveConfig, backends: dg.ResourceParam[Backends]
) -> None:
    from kds_cdc.operations.health import quarantine
    from kds_cdc.scheduling.sweep import sweep

    def work(observer: Observer) -> Failures:
        try:
            since, until = (parse_time(text) if text else None for text in (config.since, config.until))
        except ValueError as error:
            raise InputError(f"For since and until, {error}.") from None
        selection = quarantine.Selection((), config.causes, config.tables, config.stores, since, until)
        counts = {"selected": sum(group.messages for group in quarantine.summary(backends.state, selection))}
        failures: Failures = {}
        if not config.dry_run:
            mark = quarantine.redrive(backends, selection, config.reason, f"dagster run {context.run.run_id}")
            failures = sweep(backends, observer)
            counts["still_held"] = sum(group.messages for group in quarantine.still_held(backends.state, mark))
        context.add_output_metadata(counts)
        return failures

    perform(context, backends, work)


@dg.job(name="redrive", description="Tries quarantined messages again: all, or those that the config selects.")
def redrive_job() -> None:
    redrive_messages()


class HousekeepingConfig(dg.Config):
    tasks: list[str] = Field([], description="Only these tasks, as `kds-cdc housekeeping --help` names them.")
    dry_run: bool = Field(False, description="Only count what would be done.")


def keep_house(
    backends: Backends, instance: dg.DagsterInstance, tasks: list[str], *, dry_run: bool
) -> dict[str, dict[str, int]]:
    """The named tasks, or all if none is named."""
    from kds_cdc.operations.housekeeping.tasks import TASKS, housekeep

    known = [*TASKS, PRUNING]
    if unknown := [task for task in tasks if task not in known]:
        raise InputError(f"{unknown[0][:80]!r} is not a task. Choose from: {', '.join(known)}.")
    done = housekeep(backends, tasks or known, dry_run=dry_run)
    if PRUNING in (tasks or known):
        done[PRUNING] = prune(instance, backends.settings.dagster_history_days, dry_run=dry_run)
    return done


@dg.op
def tidy(context: dg.OpExecutionContext, config: HousekeepingConfig, backends: dg.ResourceParam[Backends]) -> None:
    with safe_errors():
        context.add_output_metadata(keep_house(backends, context.instance, config.tasks, dry_run=config.dry_run))


@dg.job(
    name="housekeeping",
    description="Compacts landing, expires load files and orphans, and prunes history. No message is deleted.",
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
    tasks = [] if context.scheduled_execution_time.hour == DAILY_HOUR else HOURLY_TASKS
    return dg.RunRequest(run_config=dg.RunConfig(ops={tidy.name: HousekeepingConfig(tasks=tasks, dry_run=False)}))
