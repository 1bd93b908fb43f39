from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

import click

from kds_cdc.cli.output import json_option, load_backends, print_json, print_table, say


@click.command()
@json_option
def schema(as_json: bool) -> None:
    """Show the staging columns, and each recorded change.

    Source changes come from the messages' schema blocks. Staging follows them by adding and widening columns.
    """
    from kds_cdc.operations.health.schema import carried, changes, columns

    backends = load_backends()
    tables, changed = columns(backends.state, backends.catalog.entities), changes(backends.state)
    targets = carried(backends.state, backends.catalog)
    if as_json:
        print_json({"columns": tables, "carried": targets, "changes": changed})
        return
    rows = [
        (table, name, type_, targets[table].get(name)) for table, own in tables.items() for name, type_ in own.items()
    ]
    if not rows:
        say("There are no columns yet. They appear with each table's first rows.")
        return
    print_table(["table", "column", "type", "carried to"], rows)
    print_changes(changed, "Changes in")
    if not any(changed.values()):
        say("No column has changed.")


def print_changes(changed: Mapping[str, Sequence[Mapping[str, Any]]], title: str) -> None:
    for kind, changes in changed.items():
        rows = [(one["table"], one["column"], one["old"] or "-", one["new"] or "-", _at(one["at"])) for one in changes]
        if rows:
            say()
            print_table(["table", "column", "was", "is", "at"], rows, f"{title} {kind} columns")


def _at(place: datetime | str | None) -> str | None:
    return f"{place:%F %T}" if isinstance(place, datetime) else place
