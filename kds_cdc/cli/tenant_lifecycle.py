"""`kds-cdc tenants pause`, `resume`, `move` and `remove`."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING

import click

from kds_cdc.cli.deletions import report_deletion
from kds_cdc.cli.output import dry_run_option, json_option, load_backends, print_json, printable, reason_option, say
from kds_cdc.cli.pipeline import report, run_counted

if TYPE_CHECKING:
    from kds_cdc.backends import Backends


def _pause_or_resume(name: str, about: str, *, paused: bool) -> click.Command:
    @click.command(name, help=about)
    @click.argument("names", nargs=-1, metavar="[STORE]...")
    @click.option("--company", help="Every tenant of this company.")
    @click.option("--all", "everyone", is_flag=True, help="Every tenant.")
    @dry_run_option
    @json_option
    def command(names: Sequence[str], company: str | None, everyone: bool, dry_run: bool, as_json: bool) -> None:
        from kds_cdc.operations.tenants.pausing import set_paused

        if bool(names) + (company is not None) + everyone != 1:
            raise click.UsageError("Name the stores, or give --company, or --all.")
        backends = load_backends()
        chosen = backends.state.tenants.chosen(names, company)
        changed = set_paused(backends, chosen, paused=paused, dry_run=dry_run)
        if as_json:
            print_json({"changed": changed, "unchanged": len(chosen) - len(changed), "dry_run": dry_run})
            return
        verb = f"Would {name}" if dry_run else f"{name.title()}d"
        say(f"{verb} {len(changed):,} tenant(s); {len(chosen) - len(changed):,} needed no change.")
        if changed and not (paused or dry_run):
            say("The sensors, or `kds-cdc run`, catch them up.")

    return command


pause = _pause_or_resume(
    "pause",
    "Stop loading tenants, and go on capturing.\n\nIt returns once their work in flight has ended.",
    paused=True,
)
resume = _pause_or_resume("resume", "Load paused tenants again, from where they stopped.", paused=False)


@click.command()
@click.argument("store_guid")
@click.option("--company", help="The right company.")
@click.option("--database", help="The right database.")
@dry_run_option
@json_option
def move(store_guid: str, company: str | None, database: str | None, dry_run: bool, as_json: bool) -> None:
    """Correct a tenant's company or database.

    Its RAW moves, every layer below is rebuilt, and nothing stays behind. If it is interrupted, repeat it.
    """
    from kds_cdc.operations.tenants import move as operation

    if company is None and database is None:
        raise click.UsageError("Give --company, --database or both.")
    backends = load_backends()
    plan = operation.plan(backends, operation.target(backends, store_guid, company, database))
    new, result = plan.new, asdict(plan) | {"dry_run": dry_run}
    locations = " and ".join(f"{location.company_id} in {location.database}" for location in plan.leaves)
    label = backends.state.tenants.labels()[new.tenant_id]
    change = f"{label} from {locations} to {new.company_id} in {new.database}"
    if dry_run or not plan.leaves:
        if as_json:
            print_json(result)
        elif plan.leaves:
            say(f"Would move {change}, with {plan.raw_objects:,} RAW file(s). Nothing was changed.")
        else:
            say(f"{label} already belongs to {new.company_id} in {new.database}.")
        return
    rows, failures = run_counted(
        backends, "move", lambda observer: operation.move(backends, new, observer), label="Rows rebuilt"
    )
    if not as_json:
        say(f"Moved {change}. Save the mapping again with `kds-cdc tenants export`.")
        if new.tenant_id in backends.state.tenants.paused():
            say("It is paused, so its warehouse rows and export come back when you resume it.")
    report(backends, rows, failures, as_json=as_json, result=result)


@click.command()
@click.argument("store")
@reason_option(required=True)
@click.option("--yes", is_flag=True, help="Do not ask first.")
@dry_run_option
@json_option
def remove(store: str, reason: str, yes: bool, dry_run: bool, as_json: bool) -> None:
    """Delete a restaurant and all of its data, for good.

    Its later messages are ignored and cleared, no rebuild brings it back, and its guid cannot be registered again. If
    it is interrupted, repeat it.
    """
    from kds_cdc.operations.privacy import removal

    if not reason.strip():
        raise click.UsageError("Give a reason, for the audit record.")
    backends, failures = load_backends(), dict[str, str]()
    plan = removal.plan(backends, store)
    label = printable(backends.state.tenants.labels().get(plan.tenant_id, plan.tenant_id))
    extent = f"{label}, with {sum(plan.rows.values()):,} staged row(s), {plan.objects:,} file(s) and its messages"
    if not dry_run:
        if not yes:
            click.confirm(f"Delete {extent}? This cannot be undone.", abort=True, err=True)
        _, failures = run_counted(backends, "remove", lambda observer: removal.remove(backends, plan, observer, reason))
        _remove_partition(backends, plan.tenant_id)
    summary = f"{'Would remove' if dry_run else 'Removed'} {extent}."
    report_deletion(backends, summary, asdict(plan), failures, dry_run=dry_run, as_json=as_json)


def _remove_partition(backends: Backends, tenant_id: str) -> None:
    from kds_cdc.orchestration.instance import open_instance
    from kds_cdc.orchestration.partitions import remove_partitions

    with open_instance(backends.settings) as instance:
        remove_partitions(instance, [tenant_id])


COMMANDS = (pause, resume, move, remove)
