"""What every run does around its work: record lineage, mark failed tenants, and keep rows out of the logs."""

import logging
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from itertools import islice

import dagster as dg

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import TENANT_LAYERS, Failures, Layer, Observer
from kds_cdc.errors import KdsError, describe
from kds_cdc.orchestration.instance import open_instance
from kds_cdc.orchestration.internals import Step, store_events
from kds_cdc.orchestration.lineage import History
from kds_cdc.orchestration.liveness import end_dead_runs, heartbeat, process_tags
from kds_cdc.orchestration.partitions import add_partitions
from kds_cdc.settings import Settings

Work = Callable[[], Failures]
"""A call into the stages, which returns the tenants that failed."""

TIME_LIMIT = {dg.MAX_RUNTIME_SECONDS_TAG: "86400"}
"""With these tags the daemon marks a run as failed after a day. One that hangs would hold its tenants for ever."""

_MAX_NAMED_FAILURES = 50


@contextmanager
def safe_errors() -> Iterator[None]:
    """Dagster logs an exception with all its causes, and a library's message may quote a row."""
    try:
        yield
    except dg.Failure:
        raise
    except Exception as error:
        raise dg.Failure(describe(error)) from None


@dg.resource(description="The queue, object stores, state store and warehouse that the KDS_CDC_* settings name.")
def backends_resource(context: dg.InitResourceContext) -> Iterator[Backends]:
    """Every job uses it, so it also gives each run its heartbeat. A sensor has no run."""
    with safe_errors():
        backends = Backends(Settings.load())
    with heartbeat(context.instance, context.run) if context.instance and context.run else nullcontext():
        yield backends


def history_of(context: dg.OpExecutionContext, backends: Backends) -> History:
    return History(backends, context.instance, Step(context.run.run_id, context.job_name, context.op_handle.name))


def perform(
    context: dg.OpExecutionContext,
    backends: Backends,
    work: Work,
    *,
    layers: Collection[Layer] = TENANT_LAYERS,
    partitions: Collection[str] = (),
    history: History | None = None,
) -> None:
    """Do `work` as the body of an op, which fails if any tenant does.

    Each of `partitions` gets a materialization in each of `layers` even if it was idle, as a backfill demands.
    """
    history, state = history or history_of(context, backends), backends.state
    with safe_errors():
        were_failing = set(state.tenants.failing())
        try:
            failures = work()
        except BaseException:
            with suppress(Exception):  # the next run will, and this one must fail with its own error
                history.record()
            raise
        end_dead_runs(context.instance)
        history.record()
        removed = state.tenants.removed()
        behind = _layers_behind(backends, failures.keys() - removed, layers)
        # Only a materialization turns a failed partition green again.
        recovered = were_failing.difference(state.tenants.failing())
        for layer in layers:
            asked = {*partitions} if layer is Layer.LANDING_RAW else {*partitions, *recovered}
            history.record_idle(layer, asked.difference(behind[layer], history.recorded[layer]))
        add_partitions(context.instance, state.tenants.all().keys())
        store_events(context.instance, (history.step.missed(one.value, t) for one in layers for t in behind[one]))
        labels = state.tenants.labels() if failures else {}
    if failures:
        shown = islice(sorted(failures.items()), _MAX_NAMED_FAILURES)
        named = {one if one in removed else labels.get(one, one): error for one, error in shown}
        kind = "hour" if Layer.LANDING_RAW in layers else "tenant"
        raise dg.Failure(f"{len(failures)} {kind}(s) failed. The others went through.", metadata=named)


def _layers_behind(backends: Backends, failed: Collection[str], layers: Collection[Layer]) -> dict[Layer, list[str]]:
    """The failed tenants in each layer: those below the highest batch that is still queued, or else all layers."""
    stuck: dict[str, set[Layer]] = {tenant_id: set() for tenant_id in sorted(failed)}
    for queued in backends.state.batches.backlog() if failed else ():
        if queued.tenant_id in stuck:
            stuck[queued.tenant_id].update(set(Layer(queued.layer).below).intersection(layers))
    return {layer: [tenant for tenant, below in stuck.items() if layer in (below or layers)] for layer in layers}


def run_here(
    backends: Backends, name: str, work: Callable[[Observer], Failures], layers: Collection[Layer] = TENANT_LAYERS
) -> Failures:
    """Do `work` in this process as a run of the job `cli_<name>`. Its errors reach the caller as well as Dagster."""
    failures: Failures = {}
    errors: list[Exception] = []

    def watched(history: History) -> Failures:
        try:
            with history.recording_behind() as observer:
                failures.update(work(observer))
        except Exception as error:
            errors.append(error)
            raise
        return failures

    @dg.op(name=name)
    def step(context: dg.OpExecutionContext) -> None:
        with heartbeat(context.instance, context.run):
            history = history_of(context, backends)
            perform(context, backends, partial(watched, history), layers=layers, history=history)

    @dg.job(name=f"cli_{name}", description=f"Started by `kds-cdc {name}`.", logger_defs={"console": _silent})
    def job() -> None:
        step()

    with open_instance(backends.settings) as instance:
        try:
            tags = TIME_LIMIT | process_tags()
            job.execute_in_process(instance=instance, tags=tags, run_config={"loggers": {"console": {}}})
        except dg.DagsterExecutionInterruptedError:
            raise KeyboardInterrupt from None
        except dg.Failure as failure:
            if errors and isinstance(errors[0], KdsError):
                raise errors[0] from None
            if not failures:
                raise KdsError(f"The run failed: {failure.description}") from None
    return failures


@dg.logger
def _silent(_: dg.InitLoggerContext) -> logging.Logger:
    return logging.Logger("silent", logging.CRITICAL + 1)
