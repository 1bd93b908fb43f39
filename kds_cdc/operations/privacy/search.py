"""Finding a person's rows. Nothing indexes messages by what they say, so each search reads all of landing.

If landing has lost objects, the later layers still have their rows, and are searched too.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

import polars as pl
import polars.selectors as cs

from kds_cdc.backends import Backends
from kds_cdc.catalog import lake
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.staging_columns import staging_name
from kds_cdc.debezium import events, keys, redaction
from kds_cdc.errors import ObjectsDeniedError
from kds_cdc.kitchen.entities import CUSTOMERS
from kds_cdc.layers.landing_raw import listing
from kds_cdc.layers.staging import erased_values
from kds_cdc.operations.common import raw_zones, warehouse_rows
from kds_cdc.operations.common.raw_zones import Zone
from kds_cdc.operations.privacy import in_tenants
from kds_cdc.operations.privacy.contacts import Contacts, is_contact
from kds_cdc.operations.privacy.mentions import IS_NO_ROW, text_of_bodies
from kds_cdc.support import redacting
from kds_cdc.support.erased_rows import ErasedRows, label


@dataclass
class Found:
    rows: dict[Entity, set[str]] = field(default_factory=dict)
    """The keys of the rows that were given, and of every row that has ever led to one of them."""
    stores: set[str] = field(default_factory=set)
    """The stores that have ever held one of the rows."""
    seen: set[str] = field(default_factory=set)
    """The guids of the customers that have a message, or that a message names."""
    values: set[str] = field(default_factory=set, repr=False)
    """The rows' personal values, to be taken out of unreadable messages and those of undeclared tables too."""
    contacts: set[str] = field(default_factory=set, repr=False)
    """The values that identify the person alone: phone numbers and e-mail addresses."""
    hours_without_rows: set[str] = field(default_factory=set)
    """The hours of landing that have an unreadable message, or one of an undeclared table."""
    is_everywhere: bool = False
    """Whether every tenant is to be visited, and not only those that the rows lead to."""


class _Landing:
    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self.is_whole = True
        """Whether every object so far was there, and could be read."""

    def pieces(self) -> Iterator[tuple[str, pl.DataFrame]]:
        """Each piece of landing, with its hour."""
        backends, zone = self._backends, Zone.landing(self._backends)
        for hour in listing.hours(backends):
            for piece in zone.pieces(raw_zones.sizes_of(hour.listed.values())):
                yield hour.name, raw_zones.as_read_now(backends, piece)
            self.is_whole &= not (zone.damaged or listing.missing(backends, hour))


def by_contact(backends: Backends, contacts: Contacts) -> dict[str, set[str]]:
    """The keys of the rows that have one of the contacts in a personal column, by `erased_rows.label`."""
    found, landing = defaultdict(set), _Landing(backends)
    entities = {name: one for name, one in backends.catalog.entities.items() if one.personal or one.impersonal}

    def look_in(messages: pl.DataFrame) -> None:
        rows = messages.filter(pl.col("table").is_in(list(entities)), pl.col("key").is_not_null(), pl.col("size") > 0)
        rows = rows.filter(contacts.may_be_in(text_of_bodies(rows)))
        for table, key, body in zip(rows["table"], rows["key"], events.heads_and_tails(rows), strict=True):
            entity = entities[table]
            if any(entity.is_personal(name) and contacts.is_in(text) for name, text in redaction.values(*body)):
                found[label(entity)].add(key)

    for _, piece in landing.pieces():
        look_in(piece)
    if landing.is_whole:
        return found
    for tenant in backends.state.tenants.all().values():
        with suppress(ObjectsDeniedError):  # the erasure will name this tenant as unfinished
            files = in_tenants.raw_files(backends, tenant, "")
            wanted = raw_zones.sizes_of(one for one in files if lake.partition(one.key, "entity") in entities)
            for piece in Zone.tenant_raw(backends).pieces(wanted):
                look_in(piece)
    for entity in entities.values():
        for key in _staged_with(backends, entity, contacts):
            found[label(entity)].add(key)
    return found


def linked(backends: Backends, known: Mapping[str, Collection[str]]) -> Found:
    """Find every row that leads to the `known` ones, whose keys are given by `erased_rows.label`.

    A child's messages can come before its parent's, so landing is read once more for each child table.
    """
    erased, found, landing = ErasedRows(backends, known), Found(), _Landing(backends)
    first = [one for one in erased.entities if one.parent not in {parent.name for parent in erased.entities}]
    for entities in (first, *([one] for one in erased.entities if one not in first)):
        for hour, piece in landing.pieces():
            if piece.select(IS_NO_ROW.any()).item():
                found.hours_without_rows.add(hour)
            for entity in entities:
                erased.in_messages(entity, piece.filter(table=entity.name))
                _note(found, entity, piece.filter(redacting.is_erased(erased, entity)))
        for entity in () if landing.is_whole else entities:
            _follow_staged(backends, erased, entity, found)
    found.rows = {entity: erased.keys(entity) for entity in erased.entities if erased.keys(entity)}
    for entity, own in found.rows.items():
        stored = backends.state.index.latest(entity.name, "key", pl.Series(list(own)))
        found.stores.update(stored["store"].drop_nulls())
        found.seen.update(stored["key"] if entity.name == CUSTOMERS.name else ())
    return found


def _note(found: Found, entity: Entity, messages: pl.DataFrame) -> None:
    """Add the stores, customers and personal values of erased rows' messages to `found`."""
    found.stores.update(messages["own_store"].drop_nulls())
    for body in events.heads_and_tails(messages):
        for name, text in redaction.values(*body):
            if name.lower() == entity.customer_column:
                found.seen.add(keys.hexed(pl.Series([text])).item().lower())
            elif entity.is_personal(name):
                found.values.add(text)
                found.contacts.update([text] if is_contact(name, text) else ())


def _staged_with(backends: Backends, entity: Entity, contacts: Contacts) -> Iterator[str]:
    """The keys of the warehouse's rows that have, or once had, one of the contacts."""
    names = {"_key"}
    for _, session in warehouse_rows.sessions(backends):
        staged = session.tables().get(entity.staging_table, {})
        names.update(name.lower() for name in erased_values.personal_columns(entity, staged))
    for page in _staged(backends, entity, names):
        texts = page.select("_key", (cs.string() | cs.integer()).exclude("_key").cast(pl.String)).unpivot(index="_key")
        texts = texts.filter(contacts.may_be_in(texts["value"].cast(pl.String)))
        yield from (key for key, _, text in texts.iter_rows() if contacts.is_in(text))


def _follow_staged(backends: Backends, erased: ErasedRows, entity: Entity, found: Found) -> None:
    """Find the warehouse's rows that name, or once named, an erased customer, or that are under an erased row."""
    column = staging_name(entity.customer_column or "").lower()
    for page in _staged(backends, entity, {"_key", column}):
        customers = keys.of_columns([page[column]]) if column in page.columns else pl.lit(None, pl.String)
        rows = page.select(key="_key", parent=pl.lit(None, pl.String), customer=customers)
        erased.among(entity, rows)
        found.seen.update(erased.keys(CUSTOMERS).intersection(rows["customer"]))


def _staged(backends: Backends, entity: Entity, names: Collection[str]) -> Iterator[pl.DataFrame]:
    return (page for table in entity.staged_tables for page in warehouse_rows.pages(backends, table, "_key", names))
