"""Erasing a customer's personal fields from load files, the warehouse and the export.

The decision is landed first, so that it outlives the state store. Every later step is safe to repeat.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import Failures, Layer, Observer
from kds_cdc.catalog.decisions import Decision
from kds_cdc.catalog.entities import MAX_GUID_LENGTH, Entity
from kds_cdc.debezium import events
from kds_cdc.errors import InputError
from kds_cdc.kitchen.entities import CUSTOMERS
from kds_cdc.layers.landing_raw import landing
from kds_cdc.layers.tenant_raw import promotion
from kds_cdc.operations.common import tenant_raw
from kds_cdc.operations.common.turns import in_turn
from kds_cdc.scheduling.replay import replay
from kds_cdc.support import batching
from kds_cdc.support.erased_rows import ErasedRows, label

_HELD_AT_ONCE = 20_000


@dataclass(frozen=True)
class Erasure:
    rows: dict[Entity, set[str]]
    """The keys of the customers, and of every row that has ever led to one of them."""
    tenants: list[str]
    """Every tenant that has ever held one of those rows."""
    searched_to: int
    """The last tenant RAW batch before the search. Promotion has one writer, so later ones have higher numbers."""


def plan(backends: Backends, guids: Collection[str], *, even_if_unknown: bool = False) -> Erasure:
    customers = {guid.strip().lower() for guid in guids}
    if not all(0 < len(guid) <= MAX_GUID_LENGTH and guid.isprintable() for guid in customers):
        raise InputError(f"A customer's guid has 1 to {MAX_GUID_LENGTH} printable characters.")
    unknown = set() if even_if_unknown else customers - ErasedRows(backends).keys(CUSTOMERS)
    unknown -= set(backends.state.index.latest(CUSTOMERS.name, "key", pl.Series(list(unknown), dtype=pl.String))["key"])
    for guid in sorted(unknown):
        if sum(map(len, _search(backends, {label(CUSTOMERS): [guid]}).values())) == 1:
            raise InputError(
                f"No row has the customer guid {guid}, so nothing was erased. Check it, dashes included. To erase a"
                " customer whose rows are yet to be promoted, give --even-if-unknown."
            )
    return _plan(backends, {label(CUSTOMERS): customers})


def plan_again(backends: Backends) -> Erasure:
    """Every erasure so far, by the declarations as they are now."""
    if not (known := backends.state.decisions.erased()):
        raise InputError("No customer has been erased, so there is nothing to apply again.")
    return _plan(backends, known)


def erase(backends: Backends, planned: Erasure, observer: Observer, reason: str | None = None) -> Failures:
    """The tenants that fail still hold the values, until this is repeated."""
    _record(backends, planned, observer, reason)
    # From here on promotion looks out for these customers. It did not for what it took while we planned.
    found = _brought_up_to_date(backends, planned)
    if found.rows != planned.rows:
        _record(backends, found, observer, reason)

    paused = backends.state.tenants.paused().intersection(found.tenants)
    active = [tenant_id for tenant_id in found.tenants if tenant_id not in paused]
    failures = replay(backends, Layer.TENANT_RAW, observer, tenants=active) if active else {}
    paused |= backends.state.tenants.paused().intersection(active)
    _delete_strays(backends, set(active) - failures.keys())
    backends.state.garbage.collect(backends.lake)
    # A replay reaches only the tenant's present database and folders.
    moving = {one.tenant_id for one in backends.state.tenants.unfinished_moves()}.intersection(found.tenants)
    failures |= dict.fromkeys(moving, "Its move has not finished. Repeat `kds-cdc tenants move`, and erase again.")
    return failures | dict.fromkeys(paused, "It is paused. Resume it, and erase again.")


def _record(backends: Backends, erasure: Erasure, observer: Observer, reason: str | None) -> None:
    rows = {name: sorted(own) for name, own in _labelled(erasure.rows).items()}
    decision = Decision(action="erase", subjects=sum(map(len, rows.values())), reason=reason, erased_rows=rows)
    observer([landing.decide(backends, decision)])
    promotion.promote(backends, observer)


def _plan(backends: Backends, known: Mapping[str, Collection[str]]) -> Erasure:
    searched_to = backends.state.history.last_promotion()
    rows = _search(backends, known)
    return Erasure(rows, sorted(_holders(backends, rows)), searched_to)


def _brought_up_to_date(backends: Backends, planned: Erasure) -> Erasure:
    """Reads only what has been promoted since, unless that has a new row, whose history can lie anywhere."""
    known, after = _labelled(planned.rows), planned.searched_to
    if _search(backends, known, after) != planned.rows:
        return _plan(backends, known)
    return replace(planned, tenants=sorted(_holders(backends, planned.rows, after).union(planned.tenants)))


def _labelled(rows: Mapping[Entity, set[str]]) -> dict[str, set[str]]:
    return {label(entity): own for entity, own in rows.items()}


def _search(backends: Backends, known: Mapping[str, Collection[str]], after: int = 0) -> dict[Entity, set[str]]:
    erased = ErasedRows(backends, known)
    for entity in (one for one in erased.entities if one.name != CUSTOMERS.name):
        for messages in _messages(backends, entity, after):
            messages = messages.drop_nulls("tail")
            if not messages.is_empty():
                # Tenant RAW does not keep a message's parent apart from its body.
                parsed = events.parse(landing.reader(backends), events.bodies(messages)) if entity.parent else None
                parent = pl.lit(None, pl.String) if parsed is None else parsed["parent"]
                erased.in_messages(entity, messages.with_columns(parent=parent))
    return {entity: erased.keys(entity) for entity in erased.entities if erased.keys(entity)}


def _holders(backends: Backends, rows: Mapping[Entity, set[str]], after: int = 0) -> set[str]:
    holders = set[str]()
    for entity, keys in rows.items():
        for records in tenant_raw.records(backends, entity, after=after):
            holders.update(records.filter(pl.col("key").is_in(list(keys)))["tenant_id"])
    return holders


def _messages(backends: Backends, entity: Entity, after: int) -> Iterator[pl.DataFrame]:
    """Held messages come first, since one that is released meanwhile goes to tenant RAW."""
    for some in batching.within(sorted(backends.state.held.row_keys(entity.name)), _HELD_AT_ONCE, lambda _: 1):
        yield landing.read_messages(backends, some)
    yield from tenant_raw.records(backends, entity, after=after)


def _delete_strays(backends: Backends, tenant_ids: Collection[str]) -> None:
    """Load files that no batch names, such as those of a worker that was killed, or of a state store that was lost."""
    state = backends.state
    with in_turn(backends, tenant_ids) as leases:
        for lease in leases:
            tenants = state.tenants.all()
            listed = {
                found.key for found in backends.lake.walk([lake.load_prefix(tenants[one]) for one in lease.names])
            }
            named = {key for batch in state.batches.kept(Layer.NORMALIZED_LOAD, lease.names) for key in batch.objects}
            lease.check()
            backends.lake.delete(listed - named)
