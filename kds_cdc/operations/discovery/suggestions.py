"""Works out an entity for each undeclared table: its key, what leads to its store, and what looks personal."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.catalog.entities import Entity
from kds_cdc.debezium import keys
from kds_cdc.kitchen.entities import CUSTOMERS, ORDERS
from kds_cdc.operations.discovery import row_keys
from kds_cdc.operations.discovery.samples import Change

_VALUES_LOOKED_UP = 500
_DISTINCTIVE_LENGTH = 16
_STORE_WORDS = ("store", "tenant", "restaurant", "location", "site", "shop")
_CREATED_COLUMNS = ("create_local_time", "create_time", "created_at")
_PERSONAL_NAME = re.compile(
    r"phone|e_?mail|address|birth|postcode|(^|_)(zip|iban|mobile)($|_)|holder"
    r"|(first|last|full|sur|customer|guest|contact|recipient)_?name"
)
_PERSONAL_VALUE = re.compile(r"[^@\s]+@[^@\s]+\.\w+|\+\d[\d ()-]{7,}|\(?\d{3}\)?[ -]\d{3}-\d{4}")


class Suggestions:
    def __init__(self, backends: Backends, changes: Mapping[str, Sequence[Change]]) -> None:
        self._state, self._changes = backends.state, changes
        self._tenants = set(backends.state.tenants.all())
        self._routed = dict(backends.catalog.entities)
        self._columns = {name: row_keys.candidate_columns(own) for name, own in changes.items()}
        self.entities = {name: Entity(name, row_keys.find(own) or ()) for name, own in changes.items()}
        """By table. An entity that could not be worked out lacks a key, or both a store column and a parent."""
        # A parent must have its own route first, so parents never go round in a circle.
        while routed := {one.name: new for one in self._unrouted() if (new := self._with_route(one))}:
            self._routed |= routed
            self.entities |= routed
        for name, entity in self.entities.items():
            self.entities[name] = self._completed(entity)

    def _unrouted(self) -> list[Entity]:
        return [one for one in self.entities.values() if one.key and one.name not in self._routed]

    def _with_route(self, entity: Entity) -> Entity | None:
        """The entity with a store column or a parent, if one can be found.

        A row counts as deleted when its parent is. That suits a part of an order, but not a row that merely names a
        device. So a link to an order comes first, then a store column, and then any other link.
        """
        links = sorted(self._links(entity.name), key=lambda link: -len(self._lineage(link[0])))
        of_orders = [link for link in links if ORDERS.name in self._lineage(link[0])]
        stores = {column: self._store_share(entity.name, column) for column in self._columns[entity.name]}
        if any(stores.values()) and not of_orders:
            return replace(entity, store_column=max(stores, key=stores.__getitem__))
        return next((replace(entity, parent=name, parent_key=columns) for name, columns in of_orders or links), None)

    def _links(self, table: str) -> Iterator[tuple[str, tuple[str, ...]]]:
        """Each table whose keys some of this one's columns hold, with those columns."""
        own_columns = self._columns[table]
        for parent in self._routed.values():
            stem = parent.name.rpartition("_")[2].removesuffix("s").removesuffix("e").removesuffix("i")
            candidates: list[tuple[str, ...]] = [(column,) for column in own_columns]
            if len(parent.key) > 1:
                named = {
                    part: [one for one in own_columns if stem in one and one.endswith(part)] for part in parent.key
                }
                candidates = [tuple(next(iter(named[part]), part) for part in parent.key)]
            for columns in (one for one in candidates if set(one) <= set(own_columns)):
                is_named = len(columns) > 1 or stem in columns[0]
                if self._key_share(table, columns, parent, is_named=is_named):
                    yield parent.name, columns

    def _store_share(self, table: str, column: str) -> float:
        is_named = any(word in (table if column in ("id", "guid") else column) for word in _STORE_WORDS)
        return _share(self._values(table, [column]).head(_VALUES_LOOKED_UP), self._tenants, is_named=is_named)

    def _key_share(self, table: str, columns: Sequence[str], parent: Entity, *, is_named: bool) -> float:
        values = self._values(table, columns).head(_VALUES_LOOKED_UP)
        if parent.name in self._changes:
            known = self._values(parent.name, parent.key)
        else:
            known = self._state.index.latest(parent.name, "key", values)["key"]
        return _share(values, set(known), is_named=is_named)

    def _values(self, table: str, columns: Sequence[str]) -> pl.Series:
        """The columns' distinct values, in the form in which keys are stored."""
        images = [one.after or one.before for one in self._changes[table]]
        parts = [[None if image.get(name) is None else str(image[name]) for image in images] for name in columns]
        return (
            keys.of_columns([pl.Series(one, dtype=pl.String) for one in parts]).drop_nulls().unique(maintain_order=True)
        )

    def _lineage(self, name: str | None) -> list[str]:
        return [name, *self._lineage(self._routed[name].parent)] if name else []

    def _completed(self, entity: Entity) -> Entity:
        """The entity with its customer column, creation time and personal columns."""
        images = [one.after or one.before for one in self._changes[entity.name]]
        names = [name for name in dict.fromkeys(name for image in images for name in image) if name.isprintable()]
        customers = (
            name
            for name in names
            if name != entity.store_column
            and self._key_share(entity.name, [name], CUSTOMERS, is_named="customer" in name)
        )
        created = None if entity.parent else next((name for name in _CREATED_COLUMNS if name in names), None)
        entity = replace(entity, customer_column=next(customers, None), created_column=created)

        def looks_personal(name: str) -> bool:
            texts = {value for image in images if isinstance(value := image.get(name), str) and value}
            matches = sum(bool(_PERSONAL_VALUE.fullmatch(text)) for text in texts)
            return bool(_PERSONAL_NAME.search(name)) or 2 * matches > len(texts)

        needed = entity.guid_columns | entity.numbers
        return replace(entity, personal=frozenset(filter(looks_personal, set(names) - needed)))


def _share(values: pl.Series, known: Collection[str], *, is_named: bool) -> float:
    """The share of the values that are known, or 0 if it could be chance: small numbers are in every table.

    `is_named` says that the column's name also suggests the link.
    """
    found = [value for value in values if value in known]
    share = len(found) / max(values.len(), 1)
    is_text = not all(value.lstrip("-").isdigit() for value in found)
    is_distinctive = is_text and (is_named or min(map(len, found)) >= _DISTINCTIVE_LENGTH)
    return share if is_distinctive or (share >= 0.5 and (is_text or is_named)) else 0
