"""What the commands that move data share: they run as Dagster runs, and end with the same report."""

import gc
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import TYPE_CHECKING

import click

from kds_cdc.cli.output import print_json, print_table, progress, say, warn

if TYPE_CHECKING:
    from kds_cdc.backends import Backends
    from kds_cdc.catalog.batches import Batch, Failures, Layer, Observer

_MAX_FAILURES_SHOWN = 20

_ADVICE = {
    "pending": "`kds-cdc run` processes them.",
    "waiting": "They go on once their parent row arrives, or `kds-cdc tenants import` maps their store.",
    "quarantined": "`kds-cdc status` says why.",
}


def run_counted(
    backends: Backends,
    name: str,
    work: Callable[[Observer], Failures],
    *,
    below: Layer | None = None,
    label: str | None = None,
) -> tuple[dict[str, int], Failures]:
    """Do `work` as a Dagster run. Gives the rows written to each layer, and the tenants that failed.

    `below` is the layer under which the work starts, where that is not landing. With a `label`, a terminal shows the
    count of rows so far.
    """
    gc.disable()  # the imports make no garbage
    from kds_cdc.catalog.batches import LAYERS, Layer
    from kds_cdc.orchestration.runs import run_here
    from kds_cdc.support import interpreter

    interpreter.tune()
    gc.enable()
    rows: Counter[str] = Counter()

    def count(record: Observer, batches: Sequence[Batch]) -> None:
        record(batches)
        for batch in batches:
            rows[batch.layer] += batch.rows
        on_rows(sum(batch.rows for batch in batches))

    with progress(label) if label else nullcontext(lambda rows: None) as on_rows:
        failures = run_here(
            backends, name, lambda record: work(partial(count, record)), (below or Layer.LANDING_RAW).below
        )
    return {layer.value: rows[layer] for layer in LAYERS if layer in rows}, failures


def report(
    backends: Backends,
    rows: Mapping[str, int],
    failures: Failures,
    *,
    as_json: bool = False,
    result: Mapping[str, object] | None = None,
) -> None:
    """Print what a run did. Only failed tenants make the command fail."""
    events = backends.state.outcomes()
    if as_json:
        print_json({**(result or {}), "rows": rows, "events": events, "failed_tenants": failures})
    else:
        if rows:
            print_table(["layer", "rows written"], rows.items())
        elif not (failures or result):
            say("There was nothing to do.")
        say("Messages so far: " + ", ".join(f"{n:,} {name}" for name, n in events.items() if n or name == "landed"))
        for outcome, advice in _ADVICE.items():
            if events[outcome]:
                warn(f"Messages {outcome}: {events[outcome]:,}. {advice}")
        labels = backends.state.tenants.labels() if failures else {}
        for tenant_id, error in sorted(failures.items())[:_MAX_FAILURES_SHOWN]:
            warn(f"{labels.get(tenant_id, tenant_id)}: {error}")
    if failures:
        raise click.ClickException(
            f"{len(failures):,} tenant(s) failed, and the others went through. Nothing is lost: fix the cause, then"
            " use `kds-cdc run`, or repeat the replay."
        )
