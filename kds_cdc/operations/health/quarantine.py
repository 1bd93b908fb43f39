"""Held messages: finding them, trying them again and giving them up. Each decision leaves an audit record."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from kds_cdc.backends import Backends
from kds_cdc.backends.state import State
from kds_cdc.backends.state.held import HeldFilter, HeldGroup, HeldMessage, MessageId
from kds_cdc.backends.state.leases import PROMOTION
from kds_cdc.catalog.batches import Layer, now
from kds_cdc.catalog.decisions import Decision
from kds_cdc.catalog.messages import Outcome
from kds_cdc.errors import InputError
from kds_cdc.operations.common import decisions
from kds_cdc.operations.common.leases import holding
from kds_cdc.operations.health.guidance import GUIDANCE

MESSAGES_PER_DECISION = 100_000
"""Their ids take about 4 MB, well under the limit on a message body."""

_MESSAGE = re.compile(r"([0-9]{8}T[0-9]{12}-[0-9a-f]+):([0-9]{1,9})")
_LISTED = ("outcome", "cause", "detail", "table", "op", "key", "position", "store", "parent", "landed_at")
_SHOWN = ("message_id", "group_id", "sequence_number", "layer", "batch_id", "attempts", "attempted_at", "held_since")


@dataclass(frozen=True)
class Selection:
    """Messages that meet every condition given. Times are when they landed, in UTC, and both ends are included."""

    messages: Sequence[str] = ()
    causes: Sequence[str] = ()
    tables: Sequence[str] = ()
    stores: Sequence[str] = ()
    since: datetime | None = None
    until: datetime | None = None
    waiting: bool = False
    """Select waiting messages in place of quarantined ones."""

    def __post_init__(self) -> None:
        if unknown := [cause for cause in self.causes if cause not in GUIDANCE]:
            raise InputError(f"{unknown[0][:80]!r} is not a cause. Choose from: {', '.join(GUIDANCE)}.")
        if not all(map(str.isprintable, (*self.tables, *self.stores))):
            raise InputError("A table or store must be printable text.")
        if self.since and self.until and self.since > self.until:
            raise InputError("The time range ends before it starts.")

    def as_filter(self) -> HeldFilter:
        outcome = Outcome.WAITING if self.waiting else Outcome.QUARANTINED
        messages, stores = list(map(_message_id, self.messages)), list(map(str.lower, self.stores))
        return HeldFilter(outcome, messages, self.causes, self.tables, stores, self.since, self.until)

    def __str__(self) -> str:
        given = {name: value for name, value in vars(self).items() if value and name != "waiting"}
        parts = (f"{name} {value if isinstance(value, datetime) else ','.join(value)}" for name, value in given.items())
        return "; ".join(["waiting" if self.waiting else "quarantined", *parts])


def message_name(message: MessageId) -> str:
    return f"{message[0]}:{message[1]}"


def summary(state: State, selection: Selection) -> list[HeldGroup]:
    return state.held.groups(selection.as_filter())


def listing(state: State, selection: Selection, limit: int) -> list[dict[str, Any]]:
    return [_as_dict(row, _LISTED) for row in state.held.matching(selection.as_filter(), limit)]


def show(backends: Backends, message: str, *, contents: bool = False) -> dict[str, Any]:
    from kds_cdc.debezium import events
    from kds_cdc.layers.landing_raw import landing
    from kds_cdc.operations.common import history

    state = backends.state
    if not (row := state.held.get(_message_id(message))):
        raise InputError(f"Message {message} is not held, or no longer. See `kds-cdc quarantine list`.")
    landed = landing.read_messages(backends, [row.id])
    location, store = state.landing.locations([row.landing_id])[row.landing_id], row.store or ""
    tenant = state.tenants.all().get(store)
    loads = history.linked(backends, [(row.batch_id, store)]) if row.layer == Layer.NORMALIZED_LOAD else []
    return _as_dict(row, (*_LISTED, *_SHOWN)) | {
        "source": landed["source"][0],
        "source_database": landed["db"][0],
        "company_id": tenant and tenant.company_id,
        "database": tenant and tenant.database,
        "landing_object": backends.landing.url(location.key),
        "load_objects": [backends.lake.url(key) for batch in loads for key in batch.objects],
        "guidance": GUIDANCE[row.cause],
        "body": events.bodies(landed)[0].decode(errors="backslashreplace") if contents else None,
    }


def redrive(backends: Backends, selection: Selection, reason: str | None, actor: str | None = None) -> datetime:
    """Make the messages pending, for the next sweep. Returns the time by which `still_held` finds them."""
    state, moment = backends.state, now()
    with holding(backends, PROMOTION):
        if count := sum(group.messages for group in summary(state, selection)):
            decision = Decision(action="redrive", subjects=count, reason=_reason(reason, selection))
            decision.actor = actor or decision.actor
            decisions.record(backends, decision)
            state.held.redrive(selection.as_filter(), moment)
    return moment


def still_held(state: State, redriven_at: datetime) -> list[HeldGroup]:
    return state.held.groups(HeldFilter(held_since=redriven_at))


def discard(backends: Backends, selection: Selection, reason: str) -> int:
    """Never apply the messages, now or in a rebuild. They stay in landing, and the next sweep counts them `ignored`."""
    state = backends.state
    # Without the lease, promotion could apply a message between its selection and the decision.
    with holding(backends, PROMOTION) as lease:
        chosen = state.held.ids(selection.as_filter())
        for start in range(0, len(chosen), MESSAGES_PER_DECISION):
            part = chosen[start : start + MESSAGES_PER_DECISION]
            lease.check()
            why = _reason(reason, selection)
            decisions.record(backends, Decision(action="discard", subjects=len(part), reason=why, discarded=part))
    return len(chosen)


def _reason(reason: str | None, selection: Selection) -> str:
    if reason and not reason.isprintable():
        raise InputError("The reason must be one line of printable text.")
    return f"{reason or ''} ({selection})".strip()


def _as_dict(row: HeldMessage, names: Sequence[str]) -> dict[str, Any]:
    return {"message": message_name(row.id)} | {name: getattr(row, name) for name in names}


def _message_id(name: str) -> MessageId:
    if not (match := _MESSAGE.fullmatch(name)):
        raise InputError(f"{name[:80]!r} is not a message. Copy one from `kds-cdc quarantine list`.")
    return match[1], int(match[2])
