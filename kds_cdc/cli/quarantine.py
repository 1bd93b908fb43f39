from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import click

from kds_cdc.catalog.batches import parse_time
from kds_cdc.cli.output import (
    combined,
    dry_run_option,
    json_option,
    load_backends,
    print_json,
    print_table,
    reason_option,
    say,
)
from kds_cdc.cli.pipeline import report
from kds_cdc.cli.run import run_sweep
from kds_cdc.operations.health.guidance import GUIDANCE

if TYPE_CHECKING:
    from kds_cdc.backends.state.held import HeldGroup

_filters = combined(
    click.argument("messages", nargs=-1, metavar="[MESSAGE]..."),
    click.option("--cause", "causes", multiple=True, metavar="CAUSE", help="Only this cause. May be repeated."),
    click.option("--table", "tables", multiple=True, metavar="TABLE", help="Only this source table. May be repeated."),
    click.option("--store", "stores", multiple=True, metavar="STORE_GUID", help="Only this store. May be repeated."),
    click.option("--since", type=parse_time, metavar="TIME", help="Only what landed from then on. UTC by default."),
    click.option("--until", type=parse_time, metavar="TIME", help="Only what landed up to then."),
    click.option("--waiting", is_flag=True, help="Messages that still wait, in place of quarantined ones."),
)
_limit_option = click.option(
    "--limit", type=click.IntRange(0, 1 << 31), default=20, help="List this many. Default: 20."
)


@click.group()
def quarantine() -> None:
    """Inspect, retry or give up messages that could not be applied.

    A held message stays in landing, whatever you decide.
    """


@quarantine.command("list")
@_filters
@_limit_option
@json_option
def list_(limit: int, as_json: bool, **filters: Any) -> None:
    """Count held messages by cause, and list the oldest."""
    from kds_cdc.operations.health.quarantine import Selection, listing, summary

    state, selection = load_backends().state, Selection(**filters)
    groups, messages = summary(state, selection), listing(state, selection, limit)
    if as_json:
        print_json({"total": _total(groups), "groups": _with_guidance(groups), "messages": messages})
        return
    if not groups:
        say(f"No message is selected ({selection})." + ("" if selection.waiting else " Some may be --waiting."))
        return
    _print_groups(groups)
    if messages:
        columns = ["message", "cause", "table", "key", "store", "detail"]
        say()
        title = f"The oldest {len(messages):,} of {_total(groups):,}"
        print_table(columns, ([one[name] for name in columns] for one in messages), title)


@quarantine.command()
@click.argument("message")
@click.option("--contents", is_flag=True, help="Also print the body. It may be personal.")
@json_option
def show(message: str, contents: bool, as_json: bool) -> None:
    """Show all that is known of one held message."""
    from kds_cdc.operations.health import quarantine as operation

    shown = operation.show(load_backends(), message, contents=contents)
    if as_json:
        print_json(shown)
        return
    for name, value in shown.items():
        if value not in (None, []):
            say(f"{name:<17}{', '.join(value) if isinstance(value, list) else value}")


@quarantine.command()
@_filters
@reason_option("For the audit record.")
@dry_run_option
@json_option
def redrive(reason: str | None, dry_run: bool, as_json: bool, **filters: Any) -> None:
    """Try quarantined messages again, and run through to the export.

    Without a filter it takes them all. Those whose cause remains are held again.
    """
    from kds_cdc.operations.health import quarantine as operation

    backends, selection = load_backends(), operation.Selection(**filters)
    groups = operation.summary(backends.state, selection)
    if dry_run or not groups:
        _print_plan("redrive", groups, dry_run, as_json)
        return
    redriven_at = operation.redrive(backends, selection, reason)
    rows, failures = run_sweep(backends, "redrive")
    held = operation.still_held(backends.state, redriven_at)
    if not as_json:
        say(f"Redrove {_total(groups):,} message(s); {_total(held):,} are held again.")
        _print_groups(held)
    result = {"selected": _total(groups), "still_held": _with_guidance(held), "dry_run": False}
    report(backends, rows, failures, as_json=as_json, result=result)


@quarantine.command()
@_filters
@click.option("--all", "everything", is_flag=True, help="Needed to discard with no filter.")
@reason_option("For the audit record.", required=True)
@dry_run_option
@json_option
def discard(everything: bool, reason: str, dry_run: bool, as_json: bool, **filters: Any) -> None:
    """Give messages up for good. This cannot be undone.

    They count as ignored, and no replay applies them. A later message about the same row still applies.
    """
    from kds_cdc.operations.health import quarantine as operation

    if not everything and not any(value for name, value in filters.items() if name != "waiting"):
        raise click.UsageError("Name the messages, give a filter, or use --all.")
    backends, selection = load_backends(), operation.Selection(**filters)
    groups = operation.summary(backends.state, selection)
    if dry_run or not groups:
        _print_plan("discard", groups, dry_run, as_json)
        return
    count = operation.discard(backends, selection, reason)
    rows, failures = run_sweep(backends, "discard")
    if not as_json:
        say(f"Discarded {count:,} message(s).")
    report(backends, rows, failures, as_json=as_json, result={"selected": count, "dry_run": False})


@quarantine.command()
@_limit_option
@json_option
def audit(limit: int, as_json: bool) -> None:
    """List operators' decisions, newest first."""
    records = load_backends().state.decisions.newest(limit)
    if as_json:
        print_json(records)
    elif records:
        columns = ["action", "subjects", "actor", "reason"]
        print_table(["at", *columns], ([f"{one['decided_at']:%F %T}", *map(one.get, columns)] for one in records))
    else:
        say("No decision has been recorded.")


def _total(groups: Sequence[HeldGroup]) -> int:
    return sum(group.messages for group in groups)


def _with_guidance(groups: Sequence[HeldGroup]) -> list[dict[str, Any]]:
    return [group._asdict() | {"guidance": GUIDANCE[group.cause]} for group in groups]


def _print_plan(verb: str, groups: Sequence[HeldGroup], dry_run: bool, as_json: bool) -> None:
    if as_json:
        print_json({"selected": _total(groups), "groups": _with_guidance(groups), "dry_run": dry_run})
        return
    _print_groups(groups)
    say(f"Would {verb} {_total(groups):,} message(s). Nothing was changed." if groups else "No message is selected.")


def _print_groups(groups: Sequence[HeldGroup]) -> None:
    rows = [
        (one.outcome, one.cause, one.table, one.messages, f"{one.first_landed_at:%F %T}", f"{one.last_landed_at:%F %T}")
        for one in groups
    ]
    if rows:
        print_table(["held as", "cause", "table", "messages", "first landed", "last landed"], rows)
    for cause in dict.fromkeys(group.cause for group in groups):
        say(f"{cause}: {GUIDANCE[cause]}")
