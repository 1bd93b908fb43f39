"""Follows one source row from its messages to the export, or says why it is not there."""

import shlex
from dataclasses import dataclass
from typing import Any, NamedTuple

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.state.held import HeldFilter, MessageId
from kds_cdc.catalog.entities import MAX_KEY_BYTES, Entity
from kds_cdc.catalog.messages import Cause, Outcome
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.debezium import order
from kds_cdc.debezium.events import DELETE
from kds_cdc.errors import InputError
from kds_cdc.operations.common import history
from kds_cdc.operations.health.figures import backfilling, behind
from kds_cdc.operations.health.guidance import GUIDANCE
from kds_cdc.operations.health.quarantine import message_name
from kds_cdc.operations.tracing.copies import Copies, copies
from kds_cdc.operations.tracing.messages import Message, Search, Sighting, describe

MAX_MESSAGES = 50

Latest = dict[str, Any]
Found = dict[MessageId, Sighting]

_UNSETTLED = (Outcome.PENDING, Outcome.WAITING, Outcome.QUARANTINED)


class _Verdict(NamedTuple):
    name: str
    why: str
    command: str | None = None


@dataclass(frozen=True)
class Trace:
    guid: str
    """The row's key, of whatever kind."""
    verdict: str
    why: str
    next_command: str | None
    notes: list[str]
    table: str | None
    tenant: Tenant | None
    former_tenants: list[str]
    now: Copies
    messages: list[Message]
    complete: bool
    """Whether every message was searched and is listed."""


def trace(
    backends: Backends, key: str, table: str | None = None, *, contents: bool = False, exhaustive: bool = False
) -> Trace:
    key, table, entities = key.strip().lower(), table and table.lower(), backends.catalog.entities
    if not (key.isprintable() and 0 < len(key.encode()) <= MAX_KEY_BYTES):
        raise InputError(f"A key is 1 to {MAX_KEY_BYTES} bytes of printable characters.")
    matches = _latest(backends, key, table)
    latest = matches[0] if matches else None
    table = latest["table"] if latest else table
    search = Search(backends, key, table, latest["landing_id"] if latest else None, exhaustive=exhaustive)
    found = search.found

    tenant, now, former = None, Copies(), []
    if latest:
        former = sorted({store for seen in found.values() for _, store in seen.passes} - {latest["store"]})
    notes = list[str]()
    if latest and latest["store"] in backends.state.tenants.removed():
        verdict = _Verdict("removed", f"Its store, {latest['store']}, has been removed.", "kds-cdc quarantine audit")
    elif latest and latest["assigned"]:
        found.setdefault((latest["landing_id"], latest["landing_offset"]), Sighting(Outcome.PROMOTED, table))
        tenant = backends.state.tenants.all()[latest["store"]]
        now = copies(backends, tenant, entities[latest["table"]], key, contents=contents)
        verdict = _stuck(backends, tenant, latest, now) or _arrived(
            tenant, entities[latest["table"]], latest, now, former
        )
        notes = [
            f"Message {message_name(name)} is {seen.outcome}, so this may not be the source's newest version."
            for name, seen in found.items()
            if seen.outcome in _UNSETTLED
        ][-3:]
    else:
        verdict = _unassigned(latest, found, former) or _not_found(backends, table)
    notes += (f"The table {other['table']} has this key too. Choose it with --table." for other in matches[1:])

    shown = found if exhaustive else dict(sorted(found.items())[-MAX_MESSAGES:])
    table = table or next((seen.table for seen in found.values() if seen.table), None)
    messages, complete = describe(backends, shown, contents=contents), search.complete and len(shown) == len(found)
    return Trace(key, *verdict, notes, table, tenant, former, now, messages, complete)


def _latest(backends: Backends, key: str, table: str | None) -> list[Latest]:
    found = (
        backends.state.index.latest(name, "key", pl.Series([key]))
        for name in ([table] if table else backends.catalog.entities)
    )
    return pl.concat(found).with_columns(position=order.position()).to_dicts()


def _unassigned(latest: Latest | None, found: Found, former: list[str]) -> _Verdict | None:
    """The verdict on a row that no tenant has, or None if no message names it."""
    if latest and latest["discarded"]:
        return _Verdict("discarded", "An operator discarded its newest version.", "kds-cdc quarantine audit")
    for name, seen in reversed(found.items()):
        if seen.outcome == Outcome.PENDING:
            return _Verdict("pending", "It has landed, and promotion has yet to take it.", "kds-cdc run")
        if seen.cause in GUIDANCE and seen.outcome != Outcome.IGNORED:
            about = f"{seen.cause}{_missing(latest)}. {GUIDANCE[seen.cause]}"
            command = f"kds-cdc quarantine show {message_name(name)}"
            if former and seen.outcome != Outcome.QUARANTINED:
                return _Verdict("moved", f"It has left {', '.join(former)}, and now has no tenant: {about}", command)
            subject = "It" if latest else "A message that names it"
            return _Verdict(seen.outcome, f"{subject} is {seen.outcome}: {about}", command)
    if any(seen.cause == "discarded" for seen in found.values()):
        return _Verdict("discarded", "An operator discarded its messages.", "kds-cdc quarantine audit")
    if latest:
        return _Verdict("waiting", f"It has no tenant yet{_missing(latest)}.", "kds-cdc quarantine list --waiting")
    return None


def _not_found(backends: Backends, table: str | None) -> _Verdict:
    if loading := [name for name in backfilling(backends) if table in (None, name)]:
        why = f"It has not been found, but the landed messages of {', '.join(loading)} have yet to be loaded."
        return _Verdict("pending", why, "kds-cdc run")
    why = "No message has this key. It may still be on the queue, or not have changed since the feed began."
    if table and len(columns := backends.catalog.entities[table].key) > 1:
        why += f" A key of {table} is written {','.join(columns)}."
    if not table and backends.state.held.matching(HeldFilter(causes=[Cause.UNSUPPORTED_TABLE]), 1):
        return _Verdict("never_seen", f"{why} Or its table is not declared.", "kds-cdc tables")
    return _Verdict("never_seen", why, "kds-cdc status")


def _missing(latest: Latest | None) -> str:
    return next((f" ({name} {latest[name]})" for name in ("store", "parent") if latest and latest[name]), "")


def _stuck(backends: Backends, tenant: Tenant, latest: Latest, now: Copies) -> _Verdict | None:
    """The verdict if the tenant's RAW has the row's newest version and a lower layer has not, or else None."""
    staged, is_gone = now.staging, latest["op"] == DELETE or latest["truncated"]
    if not staged or (staged.op, staged.position, staged.deleted) != (latest["op"], latest["position"], is_gone):
        layer, above = "staging", "tenant_raw"
    elif not (now.curated or is_gone) or any(
        batch.queued for batch in history.linked(backends, [(str(staged.batch_id), tenant.tenant_id)])
    ):
        layer, above = "curated", "staging"
    elif now.curated and (not now.export or now.export.curated_batch_id != now.curated.batch_id):
        layer, above = "the export", "curated"
    else:
        return None
    state, name, lacks = backends.state, tenant.tenant_id, f"Its newest version has yet to reach {layer}"
    why = next((one.why for one in behind(state, state.batches.backlog()) if one.tenant_id == name), None)
    if why == "paused":
        return _Verdict(why, f"{lacks}, because its tenant is paused.", f"kds-cdc tenants resume {name}")
    if failure := state.tenants.failing().get(name):
        return _Verdict("failing", f"{lacks}, because its tenant fails at {failure.error}", "kds-cdc run")
    if why:
        return _Verdict("behind", f"{lacks}. Its tenant's work is {why}.", "kds-cdc run")
    command = f"kds-cdc replay --from {above} --tenant {name}"
    return _Verdict(
        "lost", f"Its newest version is not in {layer}, and no work is queued that would put it there.", command
    )


def _arrived(tenant: Tenant, entity: Entity, latest: Latest, now: Copies, former: list[str]) -> _Verdict:
    flagged = "Curated and the export keep it with is_deleted."
    if not now.curated:
        return _Verdict("deleted", "Only its delete has been seen, so it has no curated row and is not exported.")
    if latest["truncated"]:
        return _Verdict("truncated", f"Its table was truncated at the source. {flagged}")
    if latest["op"] == DELETE or latest["soft_deleted"]:
        how = "deleted" if latest["op"] == DELETE else f"marked {entity.soft_delete_column}"
        return _Verdict("deleted", f"It was {how} at the source, at {latest['position']}. {flagged}")
    if now.curated.is_deleted:
        parent = latest["parent"] or latest["claimant"]
        why = f"A row above it is deleted, or no longer names it. {flagged}"
        command = f"kds-cdc trace --table {entity.parent} -- {shlex.quote(parent)}" if parent else None
        return _Verdict("deleted", why, command)
    if former:
        return _Verdict("moved", f"It has left {', '.join(former)}, and is in the export of {tenant.tenant_id}.")
    return _Verdict("exported", f"Its newest version is in the export of {tenant.tenant_id}.")
