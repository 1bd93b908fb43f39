"""Every table that is declared or has landed, with a section for `kds-cdc.toml` for each undeclared one."""

import json
from collections import Counter
from dataclasses import dataclass

from kds_cdc.backends import Backends
from kds_cdc.backends.state.held import HeldFilter
from kds_cdc.catalog.declarations import TABLE_NAME
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.messages import Outcome
from kds_cdc.kitchen.entities import BUILT_IN
from kds_cdc.kitchen.views import LIVE, VIEWS
from kds_cdc.operations.discovery import samples
from kds_cdc.operations.discovery.suggestions import Suggestions
from kds_cdc.operations.health.figures import backfilling


@dataclass(frozen=True)
class Table:
    name: str
    status: str
    """`built in`, `declared`, `backfilling`, `undeclared` or `ignored`."""
    messages: int
    waiting: int
    quarantined: int
    declaration: str | None
    """TOML that holds names and no values. It is all comments if something must be filled in by hand."""


@dataclass(frozen=True)
class Overview:
    tables: list[Table]
    complete: bool
    """Whether `messages` counts all of landing."""


def overview(backends: Backends, *, exhaustive: bool = False) -> Overview:
    settings, catalog, found = backends.settings, backends.catalog, samples.read(backends, exhaustive=exhaustive)
    held = Counter[tuple[str, str]]()
    for group in backends.state.held.groups(HeldFilter()):
        held[(group.table or "").lower(), group.outcome] += group.messages

    taken = {*catalog.curated, *LIVE, *VIEWS}
    usable = {name: own for name, own in found.changes.items() if TABLE_NAME.fullmatch(name) and name not in taken}
    sections = dict.fromkeys(found.changes, "# A table cannot be declared under its name. Add it to ignored_tables.")
    sections |= {name: _section(one, len(usable[name])) for name, one in Suggestions(backends, usable).entities.items()}

    built_in = {one.name for one in BUILT_IN}
    statuses = {name: "built in" if name in built_in else "declared" for name in catalog.entities}
    statuses |= dict.fromkeys(backfilling(backends), "backfilling")
    statuses |= {name: "ignored" if name in settings.ignored_tables else "undeclared" for name in sections}
    tables = [
        Table(
            name,
            status,
            found.messages[name],
            held[name, Outcome.WAITING],
            held[name, Outcome.QUARANTINED],
            sections.get(name),
        )
        for name, status in statuses.items()
    ]
    return Overview(tables, found.complete)


def _section(entity: Entity, changes: int) -> str:
    values = {
        "key": entity.key,
        "store_column": entity.store_column,
        "parent": entity.parent,
        "parent_column": entity.parent_key[0] if len(entity.parent_key) == 1 else entity.parent_key,
        "customer_column": entity.customer_column,
        "personal": sorted(entity.personal),
        "created_column": entity.created_column,
    }
    lines = [f"[tables.{entity.name}]"]
    lines += (f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in values.items() if value)
    if not entity.key:
        lines.append("No columns tell its rows apart. Add `key`, and `store_column` or `parent` with `parent_column`.")
    elif not (entity.store_column or entity.parent):
        lines.append("No column holds known stores or rows. Add `store_column`, or `parent` with `parent_column`.")
    else:
        return "\n".join([f"# From {changes:,} change(s). Check `key` against the table's primary key.", *lines])
    return "\n".join(f"# {line}" for line in lines)
