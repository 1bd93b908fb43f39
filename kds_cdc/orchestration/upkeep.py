"""The operator's jobs: redrive, replay, erasing again, and housekeeping with its schedule."""

from typing import Literal

import dagster as dg
from pydantic import Field

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Failures, Layer, parse_time, unobserved
from kds_cdc.errors import InputError
from kds_cdc.orchestration.internals import prune
from kds_cdc.orchestration.lineage import History
from kds_cdc.orchestration.partitions import missing_partitions, remove_empty_hours, remove_partitions
from kds_cdc.orchestration.runs import TIME_LIMIT, perform, safe_errors

PRUNING = "dagster"
DAILY_TASKS = ("orphans", PRUNING)
"""These list many folders of the lake, or read the whole event log. The other tasks run every hour."""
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

    def work() -> Failures:
        try:
            since, until = (parse_time(text) if text else None for text in (config.since, config.until))
        except ValueError as error:
            raise InputError(f"For since and until, {error}.") from None
        selection = quarantine.Selection((), config.causes, config.tables, config.stores, since, until)
        counts = {"selected": sum(group.messages for group in quarantine.summary(backends.state, selection))}
        failures: Failures = {}
        if not config.dry_run:
            mark = quarantine.redrive(backends, selection, config.reason, f"dagster run {context.run.run_id}")
            failures = sweep(backends, unobserved)
            counts["still_held"] = sum(group.messages for group in quarantine.still_held(backends.state, mark))
        context.add_output_metadata(counts)
        return failures

    perform(context, backends, work)


@dg.job(name="redrive", description="Tries quarantined messages again: all, or those that the config selects.")
def redrive_job() -> None:
    redrive_messages()


class ReplayConfig(dg.Config):
    source: Literal["landing", "tenant_raw", "normalized_load", "staging", "curated"] = Field(
        description="The layer to keep and read."
    )
    tenants: list[str] = Field([], description="Only these tenants, by guid or name.")


@dg.op
def replay_layers(context: dg.OpExecutionContext, config: ReplayConfig, backends: dg.ResourceParam[Backends]) -> None:
    from kds_cdc.scheduling.replay import replay

    source = Layer.LANDING_RAW if config.source == "landing" else Layer(config.source)

    def work() -> Failures:
        return replay(backends, source, unobserved, tenants=config.tenants or None)

    perform(context, backends, work, layers=source.below)


@dg.job(name="replay", description="Rebuilds every layer below one layer, as `kds-cdc replay` does.", tags=TIME_LIMIT)
def replay_from_job() -> None:
    replay_layers()


@dg.op
def apply_erasures(context: dg.OpExecutionContext, backends: dg.ResourceParam[Backends]) -> None:
    from kds_cdc.operations.privacy import erase

    reason = f"dagster run {context.run.run_id}"
    perform(context, backends, lambda: erase.erase(backends, erase.plan_again(backends), unobserved, reason))


@dg.job(
    name="erase_again", description="Applies every earlier erasure, as `kds-cdc erase --again` does.", tags=TIME_LIMIT
)
def erase_again_job() -> None:
    apply_erasures()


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
