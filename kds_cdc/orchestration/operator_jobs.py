"""The jobs that findings advise: redrive, replay, erase again, resume and move."""

from typing import Literal

import dagster as dg
from pydantic import Field

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Failures, Layer, parse_time, unobserved
from kds_cdc.errors import InputError
from kds_cdc.orchestration.runs import TIME_LIMIT, perform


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


class ResumeConfig(dg.Config):
    tenants: list[str] = Field(description="By guid or name.")


@dg.op
def resume_tenants(context: dg.OpExecutionContext, config: ResumeConfig, backends: dg.ResourceParam[Backends]) -> None:
    from kds_cdc.operations.tenants.pausing import set_paused
    from kds_cdc.scheduling.sweep import sweep

    def work() -> Failures:
        tenant_ids = backends.state.tenants.known(config.tenants)
        set_paused(backends, tenant_ids, paused=False)
        return sweep(backends, unobserved, tenants=tenant_ids)

    perform(context, backends, work)


@dg.job(name="resume", description="Resumes paused tenants, and catches them up.", tags=TIME_LIMIT)
def resume_job() -> None:
    resume_tenants()


class MoveConfig(dg.Config):
    tenant: str = Field(description="By guid or name.")
    company: str = Field(description="The right company.")
    database: str = Field(description="The right database.")


@dg.op
def move_tenant(context: dg.OpExecutionContext, config: MoveConfig, backends: dg.ResourceParam[Backends]) -> None:
    from kds_cdc.operations.tenants import move

    def work() -> Failures:
        return move.move(backends, move.target(backends, config.tenant, config.company, config.database), unobserved)

    perform(context, backends, work)


@dg.job(name="move", description="Corrects a tenant's mapping, as `kds-cdc tenants move` does.", tags=TIME_LIMIT)
def move_job() -> None:
    move_tenant()
