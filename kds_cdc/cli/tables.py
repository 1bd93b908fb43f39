import click

from kds_cdc.cli.output import json_option, load_backends, print_json, print_table, say, warn


@click.command()
@click.option("--all", "exhaustive", is_flag=True, help="Read all of landing, and not only its newest part.")
@click.option("--toml", "as_toml", is_flag=True, help="Print only the declarations, to append to kds-cdc.toml.")
@json_option
def tables(exhaustive: bool, as_toml: bool, as_json: bool) -> None:
    """List the feed's tables, and how to declare the new ones.

    Each declaration is worked out from the table's landed messages. No row's contents are printed.
    """
    from kds_cdc.operations.discovery.overview import overview
    from kds_cdc.settings import SETTINGS_FILE

    if as_json and as_toml:
        raise click.UsageError("Choose --json or --toml.")
    backends = load_backends()
    found = overview(backends, exhaustive=exhaustive)
    if as_json:
        print_json(found)
        return
    sections = [one.declaration for one in found.tables if one.declaration]
    if not as_toml:
        rows = ((one.name, one.status, one.messages, one.waiting, one.quarantined) for one in found.tables)
        print_table(["table", "status", "messages", "waiting", "quarantined"], rows)
    if sections and not as_toml:
        say()
        say(f"# To load a table, add its section at the end of {backends.settings.home / SETTINGS_FILE}.")
        say("# Then use `kds-cdc run`, and restart any workers.")
    for section in sections:
        for line in ("", *section.split("\n")):
            say(line)
    if not found.complete:
        warn("Only the newest part of landing was read, so there may be more messages and tables. Use --all.")
