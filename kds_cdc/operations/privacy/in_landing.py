"""Taking erased values and removed stores' messages out of landing."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.state.leases import Lease
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import now
from kds_cdc.catalog.entities import Entity
from kds_cdc.debezium import events, redaction
from kds_cdc.kitchen.entities import CUSTOMERS, ORDERS
from kds_cdc.layers.landing_raw import listing
from kds_cdc.layers.landing_raw.landing import CLEARED, IS_CLEARED, MESSAGE, REDACTED
from kds_cdc.layers.landing_raw.listing import Hour
from kds_cdc.layers.tenant_raw import erasure
from kds_cdc.operations.common import raw_zones
from kds_cdc.operations.common.raw_zones import Zone
from kds_cdc.operations.privacy.contacts import Contacts, is_contact
from kds_cdc.operations.privacy.mentions import IS_NO_ROW, names, text_of_bodies
from kds_cdc.operations.privacy.search import Found
from kds_cdc.support import redacting
from kds_cdc.support.erased_rows import ErasedRows


@dataclass
class ScrubResult:
    """What scrubbing landing has found."""

    rows: dict[str, dict[str, set[str]]] = field(default_factory=lambda: defaultdict(lambda: defaultdict(set)))
    """The keys of the erased rows that the tenants may still have, by store and then by table."""
    messages: int = 0
    """How many messages it has changed."""
    has_reduced_messages: bool = False
    """Whether any message is reduced, by this pass or an earlier one."""
    lacks_objects: bool = False
    """Whether an object was missing or damaged, so that `rows` may be incomplete."""
    damaged: list[str] = field(default_factory=list)


class Scrubber:
    def __init__(self, backends: Backends, found: Found | None = None) -> None:
        """With `found`, the result names only its rows, and any other that is newly erased or changed."""
        self._backends, self._found = backends, found
        self._values, self._contacts = found.values if found else (), Contacts(found.contacts if found else ())
        self._erased, self._removed = ErasedRows(backends), list(backends.state.tenants.removed())
        self._recorded = {entity: set(self._erased.keys(entity)) for entity in self._erased.entities}
        self.zone, self.result = Zone.landing(backends), ScrubResult()
        self._hour_has_reduced_messages = False

    def scrub(
        self, lease: Lease, hours: Iterable[Hour], *, only_mentions: bool = False, all_old_versions: bool = False
    ) -> ScrubResult:
        """Rewrite the objects of these hours. With `only_mentions`, change only the messages that have no key.

        A versioned bucket loses the old versions of each hour that has a reduced message. With `all_old_versions` it
        loses those of every hour, since an old version can hold a message that retention has dropped.
        """
        backends, started = self._backends, now()
        for hour in hours:
            missing = {one.key for one in listing.missing(backends, hour)}
            self.result.lacks_objects |= bool(missing)
            # A temporary file from before this pass was left by a writer that died.
            backends.landing.delete(
                [k for k, one in hour.listed.items() if lake.is_draft(k) and one.modified_at < started]
            )
            for piece, changed in self.changes(hour):
                if only_mentions:
                    changed = changed.filter(pl.col("key").is_null())
                else:
                    self._record_rows(piece, changed)
                raw_zones.note_sizes(backends, hour, self.zone.replace(lease, piece, changed, changed.clear()))
                self._release(pl.concat([piece, changed]).filter(IS_CLEARED))
                self.result.messages += changed.height
            self.result.has_reduced_messages |= self._hour_has_reduced_messages
            if self._hour_has_reduced_messages or all_old_versions:
                backends.landing.delete_old_versions([listing.folder_of(hour.name)], missing.union(self.zone.damaged))
        self.result.damaged = self.zone.damaged
        self.result.lacks_objects |= bool(self.zone.damaged)
        if self._found and self.result.lacks_objects:
            for entity, keys in self._found.rows.items():
                self._note_stores(entity, backends.state.index.latest(entity.name, "key", pl.Series(list(keys))))
        return self.result

    def changes(self, hour: Hour) -> Iterator[tuple[pl.DataFrame, pl.DataFrame]]:
        """Each piece of the hour, and those of its messages that must change, as they are to become."""
        self._hour_has_reduced_messages = False
        # A removed store's message is cleared only once it is promoted, since it may move its row to another store.
        settled_by = now() - timedelta(seconds=self._backends.settings.housekeeping_grace_seconds)
        decided = {key for key in hour.unregistered if hour.listed[key].modified_at <= settled_by}
        decided |= {one.key for one in hour.registered} - {one.key for one in hour.registered if not one.promoted_by}
        for stored in self.zone.pieces(raw_zones.sizes_of(hour.listed.values())):
            piece = raw_zones.as_read_now(self._backends, stored)
            for entity in self._erased.entities:
                self._erased.in_messages(entity, piece.filter(table=entity.name))
            reduced = self._without_mentions(redacting.redacted(self._erased, piece))
            places = self._of_removed_stores(piece, decided)
            reduced = redacting.with_tails(reduced, places, [b""] * places.len())
            how = pl.when(pl.col("size") == 0).then(pl.lit(CLEARED)).otherwise(pl.lit(REDACTED))
            changed = reduced.filter(reduced["tail"] != piece["tail"]).with_columns(reduced=how)
            self._hour_has_reduced_messages |= changed.height > 0 or piece["reduced"].null_count() < piece.height
            yield piece, changed

    def _release(self, cleared: pl.DataFrame) -> None:
        """Release the held messages among those that are now empty, for promotion to count them as ignored."""
        if not cleared.is_empty():
            held = self._backends.state.held
            held.release_messages(held.within(set(cleared["landing_id"])).intersection(cleared.select(MESSAGE).rows()))

    def _record_rows(self, piece: pl.DataFrame, changed: pl.DataFrame) -> None:
        """Record the piece's erased rows, and note their stores.

        A row can be new here if its messages are held, or if they came while the erasure was being planned.
        """
        index = self._backends.state.index
        for entity, recorded in self._recorded.items():
            own = piece.filter(redacting.is_erased(self._erased, entity))
            if new := set(own["key"]) - recorded:
                erasure.record(self._backends, entity, own.filter(pl.col("key").is_in(list(new))))
                recorded |= new
            if self._found:
                due = new.union(self._found.rows.get(entity, ()), changed.filter(table=entity.name)["key"].drop_nulls())
                own = own.filter(pl.col("key").is_in(list(due)))
            self._note_stores(entity, own.select("key", store="own_store"))
            self._note_stores(entity, index.latest(entity.name, "key", own["key"]))
            if entity.parent:
                parents = index.latest(entity.parent, "key", own["parent"]).select("store", parent="key")
                self._note_stores(entity, own.join(parents, on="parent"))

    def _note_stores(self, entity: Entity, rows: pl.DataFrame) -> None:
        for key, store in rows.select("key", "store").drop_nulls().iter_rows():
            self.result.rows[store][entity.name].add(key)

    def _without_mentions(self, piece: pl.DataFrame) -> pl.DataFrame:
        """Redact the unreadable messages, and those of undeclared tables, that name an erased person or their order.

        A message that names the person and is not JSON loses its whole body.
        """
        if (others := piece.with_row_index("place").filter(IS_NO_ROW)).is_empty():
            return piece
        text = text_of_bodies(others)
        has_guid = names(text, "customer", self._erased.keys(CUSTOMERS))
        has_order = names(text, "order", self._erased.keys(ORDERS))
        hinted = others.with_columns(has_guid=has_guid, has_order=has_order, text=text)
        hinted = hinted.filter(has_guid | has_order | self._contacts.may_be_in(text))
        tails, facts = [], hinted.select("has_guid", "has_order", "text").iter_rows()
        for (names_guid, names_order, whole), body in zip(facts, events.heads_and_tails(hinted), strict=True):
            texts = [whole, *(value for _, value in redaction.values(*body))]
            is_theirs = names_guid or any(map(self._contacts.is_in, texts))
            is_secret = partial(self._is_their_value, names_guid or names_order)
            redacted = redaction.redacted(*body, is_secret) if is_theirs or names_order else None
            tails.append(redacted or (b"" if is_theirs else body[1]))
        return redacting.with_tails(piece, hinted["place"], tails)

    def _is_their_value(self, names_guid: bool, column: str, text: str) -> bool:
        """A short value, such as a flag, is never theirs: it identifies nobody, and may be the row's key."""
        is_known = text in self._values and len(text) > (2 if any(map(str.isalpha, text)) else 4)
        return is_known or self._contacts.is_in(text) or (names_guid and is_contact(column, text))

    def _of_removed_stores(self, piece: pl.DataFrame, objects: Collection[str]) -> pl.Series:
        """The indexes of removed stores' messages. A row belongs to its present store, or else to one it names."""
        places = [pl.Series(dtype=pl.UInt32)]
        is_due = (pl.col("size") > 0) & pl.col("object").is_in(list(objects)) & bool(self._removed)
        whole = piece.with_row_index("place").filter(is_due)
        for (table,), own in whole.drop_nulls("key").group_by("table"):
            stores = self._backends.state.index.latest(str(table), "key", own["key"].unique()).select("key", "store")
            rejected = pl.when(pl.col("cause").is_not_null() | pl.col("is_known").is_null()).then("own_store")
            joined = own.join(stores.with_columns(is_known=True), on="key", how="left")
            places.append(joined.filter(pl.coalesce("store", rejected).is_in(self._removed))["place"])
        if not (others := whole.filter(IS_NO_ROW)).is_empty():
            text, tenants = text_of_bodies(others), self._backends.state.tenants.all()
            is_theirs = names(text, "store", self._removed) & ~names(text, "store", tenants)
            places.append(others.filter(is_theirs)["place"])
        return pl.concat(places).sort()
