from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from kds_cdc.cli.output import json_option, load_backends, print_json, print_table, say, warn
from kds_cdc.cli.schema import print_changes
from kds_cdc.errors import InputError, KdsError

if TYPE_CHECKING:
    from kds_cdc.backends import Backends
    from kds_cdc.operations.health.figures import Figures
    from kds_cdc.operations.health.status import Status

_SHOWN = 10
_COLOURS = {"ok": "green", "warning": "yellow", "critical": "red"}


@click.command()
@json_option
@click.option("--prometheus", "as_metrics", is_flag=True, help="Print the figures as Prometheus metrics.")
@click.option("--check", is_flag=True, help="For monitors: exit 1 on a warning, and 2 if it is critical.")
@click.option("--notify", is_flag=True, help="Tell the alert URLs of each finding that is new, worse or gone.")
@click.option(
    "--max-lag",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    help="Warn past this lag. Default: 300, plus twice the batch and export ages.",
)
def status(as_json: bool, as_metrics: bool, check: bool, notify: bool, max_lag: float | None) -> None:
    """Say whether the pipeline is healthy, and what to do if not.

    Without --check it exits 0 whatever the health, as long as it can read the state store.
    """
    from kds_cdc.operations.health import status as operation
    from kds_cdc.operations.health.findings import Level

    if as_json and as_metrics:
        raise click.UsageError("Choose --json or --prometheus.")
    try:
        backends = load_backends()
        found = _notify(backends, max_lag) if notify else operation.status(backends, max_lag)
    except KdsError as error:
        if not check:
            raise
        warn(f"Health: critical. {error}")
        raise SystemExit(Level.CRITICAL.severity) from None
    if as_metrics:
        from kds_cdc.operations.health.metrics import prometheus

        click.echo(prometheus(found), nl=False)
    elif as_json:
        verdict = {"health": found.health, "next_command": found.next_command, "findings": found.findings}
        print_json(verdict | asdict(found.figures))
    else:
        _print_verdict(found)
        _print_pipeline(found.figures, backends.state.tenants.labels())
        _print_source(found.figures)
    if check:
        raise SystemExit(found.health.severity)


def _notify(backends: Backends, max_lag: float | None) -> Status:
    """Send the alerts. A failed delivery is only a warning, since the next call repeats it. A wrong setting fails."""
    from kds_cdc.operations.health.alerts import notify

    result = notify(backends, max_lag)
    wrong = [str(error) for error in result.errors.values() if isinstance(error, InputError)]
    for error in result.errors.values():
        if not isinstance(error, InputError):
            warn(str(error))
    if wrong or not result.status:
        raise KdsError("\n".join(filter(None, [result.fault, *wrong])))
    return result.status


def _print_verdict(found: Status) -> None:
    click.secho(f"Health: {found.health}", bold=True, fg=_COLOURS[found.health])
    for finding in found.findings:
        say(f"  {'note' if finding.level == 'ok' else finding.level}: {finding.text}")
        say(f"    Next: {finding.command}")
    say()


def _print_pipeline(figures: Figures, labels: Mapping[str, str]) -> None:
    tenants = figures.tenants
    say("Messages: " + ", ".join(f"{count:,} {name}" for name, count in figures.events.items()))
    say(f"Tenants: {tenants.registered:,} registered, {len(tenants.paused):,} paused, {len(tenants.failing):,} failing")
    say()
    lags = [
        (name, lag.rows, _span(lag.lag_seconds) if lag.lag_seconds else "-") for name, lag in figures.layers.items()
    ]
    print_table(["layer", "rows to take", "lag"], lags)
    if tenants.behind:
        errors = {tenant_id: f": {failure['error']}" for tenant_id, failure in tenants.failing.items()}
        behind = [
            (
                labels[one.tenant_id],
                one.layer,
                one.rows,
                _span(one.lag_seconds),
                one.why + errors.get(one.tenant_id, ""),
            )
            for one in tenants.behind[:_SHOWN]
        ]
        say()
        print_table(["tenant", "layer", "rows", "lag", "why"], behind, f"Furthest behind, of {len(tenants.behind):,}")
    if figures.held:
        say()
        held = [(one.outcome, one.cause, one.messages, _span(one.oldest_seconds)) for one in figures.held]
        print_table(["held as", "cause", "messages", "oldest"], held)


def _print_source(figures: Figures) -> None:
    source = figures.source
    ages = {
        "last heartbeat": source.heartbeat_age_seconds,
        "newest change": source.newest_change_age_seconds,
        "last landing": source.last_landed_age_seconds,
    }
    say()
    say("Source: " + ", ".join(f"{name} {'never' if s is None else _span(s) + ' ago'}" for name, s in ages.items()))
    if queue := figures.queue:
        parts = [f"{queue.visible:,} waiting", f"{queue.in_flight:,} in flight"]
        if queue.retention_seconds:
            parts.append(f"kept for {_span(queue.retention_seconds)}")
        if queue.seconds_until_loss is not None:
            parts.append(f"about {_span(queue.seconds_until_loss)} until one is lost")
        say(f"Queue: {', '.join(parts)}")
    if source.epochs:
        epochs = [
            (one.server_id, one.first_position, one.last_position, f"{one.first_at:%F %T}", f"{one.last_at:%F %T}")
            for one in source.epochs[-_SHOWN:]
        ]
        say()
        print_table(["server", "from", "to", "first change", "last change"], epochs, "Source epochs")
    print_changes(figures.schema_changes, "Latest changes in")


def _span(seconds: float) -> str:
    from humanize import naturaldelta

    return naturaldelta(seconds)
