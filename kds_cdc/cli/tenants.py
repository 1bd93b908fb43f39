from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kds_cdc.cli import tenant_lifecycle
from kds_cdc.cli.output import dry_run_option, json_option, load_backends, print_json, print_table, say, warn
from kds_cdc.errors import KdsError

if TYPE_CHECKING:
    from kds_cdc.backends import Backends
    from kds_cdc.operations.tenants.registration import Sheet


@click.group(commands=tenant_lifecycle.COMMANDS)
def tenants() -> None:
    """Map each restaurant to its company and database.

    A tenant's id is its store_guid in lower case. Messages of an unmapped store wait, and are not lost.
    """


@tenants.command("import")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@dry_run_option
@json_option
def import_(file: Path, dry_run: bool, as_json: bool) -> None:
    """Register the stores in a CSV file.

    Its columns are store_guid, company_id and, optionally, database, name, region, time_zone and day_starts_at.
    Importing again changes the last four. If a store has another company or database, nothing is imported.
    """
    from kds_cdc.operations.tenants.tenant_sheet import read_tenant_sheet

    backends = load_backends()
    given = read_tenant_sheet(file, backends.settings.database_template, backends.state.tenants.with_destinations())
    removed = backends.state.tenants.removed()
    if listed := sorted(removed.intersection(tenant.tenant_id for tenant in given.tenants)):
        warn(f"{len(listed):,} store(s) have been removed for good, and are left out: {', '.join(listed[:5])}.")
        given = replace(given, tenants={one: own for one, own in given.tenants.items() if one.tenant_id not in removed})
    _register(backends, given, dry_run, as_json)


@tenants.command()
@click.argument("store_guid")
@click.argument("company_id")
@click.option("--database", help="Its warehouse database. Default: from KDS_CDC_DATABASE_TEMPLATE.")
@click.option("--name", help="What people call the store.")
@click.option("--region")
@click.option("--time-zone", help="An IANA name, such as America/Chicago.")
@click.option("--day-starts-at", metavar="HH:MM", help="When its business day starts. Default: 00:00.")
@dry_run_option
@json_option
def add(
    store_guid: str, company_id: str, database: str | None, dry_run: bool, as_json: bool, **typed: str | None
) -> None:
    """Register one store, or change its details."""
    from kds_cdc.catalog.tenants import TemplateDatabases, Tenant
    from kds_cdc.operations.tenants import details
    from kds_cdc.operations.tenants.registration import Sheet

    backends = load_backends()
    template = backends.settings.database_template
    tenant = Tenant.checked(store_guid, company_id, database, template)
    if not database:
        TemplateDatabases(template, backends.state.tenants.with_destinations()).claim(tenant)
    given = {name: details.parse(name, text) for name, text in typed.items() if text is not None}
    _register(backends, Sheet({tenant: given}), dry_run, as_json)


@tenants.command("list")
@json_option
def list_(as_json: bool) -> None:
    """Show the registered stores."""
    known = _described(load_backends())
    if as_json:
        print_json(known)
    elif known:
        print_table(list(known[0]), [list(tenant.values()) for tenant in known])
    else:
        say("There are no tenants yet. Register them with `kds-cdc tenants import FILE`.")


@tenants.command()
@json_option
def export(as_json: bool) -> None:
    """Print the mapping as a CSV that `tenants import` reads.

    Keep a copy: with landing and the settings, it is all that a rebuild needs.
    """
    from kds_cdc.operations.tenants.tenant_sheet import write_tenant_sheet

    backends = load_backends()
    if as_json:
        print_json(_described(backends))
    else:
        tenants = backends.state.tenants
        click.echo(write_tenant_sheet(tenants.all().values(), tenants.details()).encode(), nl=False)


def _described(backends: Backends) -> list[dict[str, str | None]]:
    mapping, details = backends.state.tenants.all(), backends.state.tenants.details()
    return [asdict(tenant) | asdict(details[tenant_id]) for tenant_id, tenant in sorted(mapping.items())]


def _register(backends: Backends, sheet: Sheet, dry_run: bool, as_json: bool) -> None:
    from kds_cdc.operations.tenants.registration import register

    new, changed = register(backends.state, sheet, dry_run=dry_run)
    known = len(sheet.tenants) - len(new)
    if sheet.ignored_columns:
        warn(
            f"These columns are ignored: {', '.join(sheet.ignored_columns)}. `tenants import --help` lists the others."
        )
    if not dry_run:
        _add_partitions(backends)
    if as_json:
        print_json({"new": new, "already_registered": known, "changed": changed, "dry_run": dry_run})
        return
    verb = "Would register" if dry_run else "Registered"
    say(f"{verb} {len(new):,} new tenant(s); {known:,} already known.")
    if changed:
        later = "" if dry_run else " The sensors, or `kds-cdc run`, take them to the warehouse."
        say(f"{'Would change' if dry_run else 'Changed'} the details of {len(changed):,}.{later}")
    if new and not dry_run and backends.state.outcomes()["waiting"]:
        say("Some messages were waiting. The sensors, or `kds-cdc run`, release those of these stores.")


def _add_partitions(backends: Backends) -> None:
    from kds_cdc.orchestration.instance import open_instance
    from kds_cdc.orchestration.partitions import add_partitions

    try:
        with open_instance(backends.settings) as instance:
            add_partitions(instance, backends.state.tenants.all())
    except KdsError as error:
        warn(f"The tenants are registered, and the sensor will add their Dagster partitions later. {error}")
