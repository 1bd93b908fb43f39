"""Which columns tell a table's rows apart, judged by its changes."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

from kds_cdc.debezium.events import CREATE, DELETE, SNAPSHOT, TRUNCATE
from kds_cdc.operations.discovery.samples import Change, Image

_USUAL = ("guid", "uuid", "id")
_MAX_PARTS = 4
_COMBINED_COLUMNS = 8
_MISMATCHES_PER_CHANGE = 0.02
"""The share of before images that may differ from the previous after image, as after a lost or late message."""


def candidate_columns(changes: Sequence[Change]) -> list[str]:
    """The columns that hold text or a whole number in every row image, in the table's order."""
    images = [one.after or one.before for one in changes if one.after or one.before]
    names = [name for name in images[-1] if name.isprintable() and name == name.strip()] if images else []
    return [name for name in names if all(type(image.get(name)) in (str, int) for image in images)]


def find(changes: Sequence[Change]) -> tuple[str, ...] | None:
    """The likeliest primary key. Several columns can be unique in a sample, so usual names and first columns win."""
    updates = [one for one in changes if one.before and one.after]  # Debezium sends a new key as a delete and an insert
    names = [
        name for name in candidate_columns(changes) if all(one.before.get(name) == one.after[name] for one in updates)
    ]
    candidates: list[tuple[str, ...]] = [(name,) for name in _USUAL if name in names]
    candidates += (tuple(names[:parts]) for parts in range(1, min(len(names), _MAX_PARTS) + 1))
    candidates += [*combinations(names, 1), *combinations(names[:_COMBINED_COLUMNS], 2)]
    return next((key for key in candidates if _identifies(key, changes)), None)


def _identifies(key: Sequence[str], changes: Sequence[Change]) -> bool:
    """Whether no two live rows share the key, and each change starts from the row's previous after image."""
    live: dict[tuple[Any, ...], Change] = {}
    mismatches = 0
    for change in changes:
        if change.op == TRUNCATE:
            live.clear()
        if not (image := change.after or change.before):
            continue
        value = tuple(image[name] for name in key)
        if last := live.pop(value, None):
            if change.op == last.op == SNAPSHOT and change.place == last.place and _differ(image, last.after):
                return False
            if change.op == CREATE and (last.op != SNAPSHOT or _differ(image, last.after)):
                return False
            mismatches += _differ(change.before, last.after)
        if change.op != DELETE:
            live[value] = change
    return mismatches <= _MISMATCHES_PER_CHANGE * len(changes)


def _differ(one: Image, other: Image) -> bool:
    return any(value != other.get(name, value) for name, value in one.items())
