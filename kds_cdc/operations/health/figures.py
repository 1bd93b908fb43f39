"""The figures of `status`. Each comes from a counter, a small table or a partial index, however long the history."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Any

from kds_cdc.backends import Backends
from kds_cdc.backends.channels import Channel, channels
from kds_cdc.backends.queue import EMPTY_NOTE, QueueFacts
from kds_cdc.backends.state import State
from kds_cdc.backends.state.batches import Queued
from kds_cdc.backends.state.counters import HEARTBEAT_COUNTER, SCHEMALESS_COUNTER, SOURCE_TIME_COUNTER
from kds_cdc.catalog.batches import TENANT_LAYERS, Layer, now
from kds_cdc.catalog.messages import Origin, Outcome
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import KdsError
from kds_cdc.operations.health import schema, stores
from kds_cdc.operations.health.stores import Stores
from kds_cdc.support import lost_objects

RECENT_CHANGES = 5
_EPOCH = datetime(1970, 1, 1)
_LAST_MS = (datetime.max - _EPOCH).days * 86_400_000


@dataclass(frozen=True)
class Lag:
    """The rows that a layer has yet to take. `lag_seconds` runs from when the oldest of them landed."""

    rows: int
    lag_seconds: float


@dataclass(frozen=True)
class Behind:
    tenant_id: str
    layer: str
    rows: int
    lag_seconds: float
    why: str
    """`paused`, `failing`, `running` or `queued`."""
    waited_seconds: float
    """Equal to the lag, except that old messages which a replay or a redrive has queued count from that moment."""


@dataclass(frozen=True)
class Tenants:
    registered: int
    paused: list[str]
    failing: dict[str, dict[str, Any]]
    moving: list[Tenant]
    """The destinations of unfinished moves."""
    behind: list[Behind]
    """The furthest behind first."""


@dataclass(frozen=True)
class Held:
    outcome: str
    cause: str
    messages: int
    oldest_seconds: float
    stores: list[str]
    """The stores that the oldest of these messages name."""


@dataclass(frozen=True)
class Epoch:
    server_id: int | None
    first_position: str
    last_position: str
    first_at: datetime
    last_at: datetime


@dataclass(frozen=True)
class Source:
    heartbeat_age_seconds: float | None
    newest_change_age_seconds: float | None
    last_landed_age_seconds: float | None
    epochs: list[Epoch]
    lacks_schema_blocks: bool
    """Whether a row came without a schema block in the last day of the feed."""


@dataclass(frozen=True, kw_only=True)
class Queue(QueueFacts):
    seconds_until_loss: float | None
    """None unless messages wait on a queue that has a retention period, and one has been received from it."""
    seconds_since_empty: float | None
    """Since intake last found the queue empty, to within a minute."""


@dataclass(frozen=True)
class Unsent:
    channel: str
    alerts: int
    oldest_seconds: float


@dataclass(frozen=True)
class Figures:
    events: dict[str, int]
    layers: dict[str, Lag]
    tenants: Tenants
    held: list[Held]
    source: Source
    queue: Queue | None
    queue_error: str | None
    schema_changes: dict[str, list[dict[str, Any]]]
    rows_with_cut_text: int
    declared_types: int
    backfilling: list[str]
    stores: Stores
    outage: dict[str, Any] | None
    """The `error` that stopped the last sweep, and the time `at` which it did. None once a sweep succeeds."""
    raw_missing: dict[str, Any] | None
    """How many `landing` and `tenant_raw` objects are known to be missing, their `stores`, and an `example`."""
    erasure_unfinished: dict[str, Any] | None
    """The `stores` that an erasure or removal has not reached, and the `error`."""
    unsent_alerts: list[Unsent]


def measure(backends: Backends) -> Figures:
    state = backends.state
    events, backlog = state.outcomes(), state.batches.backlog()
    source, held = _source(state), _held(state)
    queue, queue_error = None, None
    try:
        queue = _queue(state, backends.queue.facts(), source)
    except KdsError as error:
        queue_error = str(error)
    return Figures(
        events,
        _layers(state, events, backlog),
        _tenants(state, backlog),
        held,
        source,
        queue,
        queue_error,
        {kind: changes[-RECENT_CHANGES:] for kind, changes in schema.changes(state).items()},
        state.history.rows_with_cut_text(),
        len(backends.settings.column_types),
        backfilling(backends),
        stores.measure(state, {store for group in held for store in group.stores}),
        state.notes.get("outage"),
        _raw_missing(backends),
        state.notes.get("erasure_unfinished"),
        list(_unsent(backends)),
    )


def _raw_missing(backends: Backends) -> dict[str, Any] | None:
    if not (lost := lost_objects.known(backends)).keys:
        return None
    counts = {"landing": len(lost.landing), "tenant_raw": len(lost.tenant_raw)}
    return counts | {"stores": sorted({store for store, _ in lost.tenant_raw}), "example": lost.keys[0]}


def outbox_note(channel: Channel) -> str:
    return f"alerts/{channel.id}"


def backfilling(backends: Backends) -> list[str]:
    """Declared tables whose earlier messages are being loaded, or will be by the next sweep."""
    state, catalog = backends.state, backends.catalog
    adopted = {name: one.identity for name, one in state.declarations.all().items()}
    declared = (one for one in catalog.entities.values() if not one.is_fixed)
    new = [one.name for one in declared if adopted.get(one.name) != catalog.identity(one)]
    has_earlier = new and state.outcomes()["landed"] > state.landing.backlog().rows
    return sorted({*state.declarations.backfilling(), *(new if has_earlier else ())})


def behind(state: State, backlog: list[Queued]) -> list[Behind]:
    """Each tenant that has queued work, at the layer that holds its oldest."""
    reasons = dict.fromkeys(state.leases.taken(), "running")
    reasons |= dict.fromkeys(state.tenants.failing(), "failing") | dict.fromkeys(state.tenants.paused(), "paused")
    waits = {tenant_id: age(since) for tenant_id, since in state.batches.waiting_since().items()} if backlog else {}
    found: dict[str, Behind] = {}
    for one in sorted(backlog, key=lambda one: one.landed_at):
        layer, why = Layer(one.layer).below[0].value, reasons.get(one.tenant_id, "queued")
        lag, waited = age(one.landed_at), waits.get(one.tenant_id, 0.0)
        found.setdefault(one.tenant_id, Behind(one.tenant_id, layer, int(one.rows), lag, why, waited))
    return list(found.values())


def age(moment: datetime) -> float:
    return round(max((now() - moment).total_seconds(), 0.0), 1)


def _layers(state: State, events: dict[str, int], backlog: list[Queued]) -> dict[str, Lag]:
    oldest = state.landing.backlog().oldest
    layers = {Layer.TENANT_RAW.value: Lag(events[Outcome.PENDING], age(oldest) if oldest else 0.0)}
    for layer in TENANT_LAYERS[1:]:
        queued = [one for one in backlog if one.layer == layer.upstream]
        lag = max((age(one.landed_at) for one in queued), default=0.0)
        layers[layer.value] = Lag(sum(int(one.rows) for one in queued), lag)
    return layers


def _tenants(state: State, backlog: list[Queued]) -> Tenants:
    return Tenants(
        len(state.tenants.all()),
        sorted(state.tenants.paused()),
        {tenant_id: failure._asdict() for tenant_id, failure in sorted(state.tenants.failing().items())},
        state.tenants.unfinished_moves(destinations_only=True),
        behind(state, backlog),
    )


def _held(state: State) -> list[Held]:
    groups = [
        Held(outcome, cause, messages, age(since), state.activity.stores_held(outcome, cause))
        for outcome, cause, messages, since in state.held.totals()
    ]
    return sorted(groups, key=lambda group: (group.outcome, -group.messages))


def _unsent(backends: Backends) -> Iterator[Unsent]:
    for channel in channels(backends.settings):
        if alerts := backends.state.notes.get(outbox_note(channel), {}).get("unsent"):
            yield Unsent(channel.name, len(alerts), max(age(datetime.fromisoformat(one["at"])) for one in alerts))


def _source(state: State) -> Source:
    counted = (state.counters.get(name) for name in (HEARTBEAT_COUNTER, SOURCE_TIME_COUNTER, SCHEMALESS_COUNTER))
    heartbeat, change, schemaless = (age(_moment(ms)) if ms else None for ms in counted)
    landed = _last_landed_age(state, Origin.QUEUE, Origin.FILE)
    lacks_blocks = schemaless is not None and schemaless < (landed or 0) + 86_400
    return Source(heartbeat, change, landed, list(_epochs(state)), lacks_blocks)


def _last_landed_age(state: State, *origins: Origin) -> float | None:
    landed_at = state.landing.last_landed_at(origins)
    return age(landed_at) if landed_at else None


def _epochs(state: State) -> Iterator[Epoch]:
    events = state.promotion_log.epoch_events()
    for number in dict.fromkeys(event.epoch for event in events):
        ends = [event for event in events if event.epoch == number]
        first, last = ends[0], ends[-1]
        positions = f"{first.file}:{first.pos}", f"{last.file}:{last.pos}"
        server_id = max(event.server_id or 0 for event in ends) or None  # a snapshot's is 0
        yield Epoch(server_id, *positions, _moment(first.source_ms), _moment(last.source_ms))


def _moment(ms: int) -> datetime:
    """Clamped to what `datetime` holds, since a message can carry any number."""
    return _EPOCH + timedelta(milliseconds=min(max(ms, 0), _LAST_MS))


def _queue(state: State, facts: QueueFacts, source: Source) -> Queue:
    """Estimates how soon the queue drops a message. SQS gives its oldest message's age only to the owner's CloudWatch.

    The queue is first in, first out. So a waiting message was sent after the newest change that has landed, and after
    the queue was last empty.
    """
    left, emptied_at = None, state.notes.get(EMPTY_NOTE)
    since_empty = age(datetime.fromisoformat(emptied_at)) if emptied_at else None
    if facts.retention_seconds and facts.visible and (received := _last_landed_age(state, Origin.QUEUE)) is not None:
        oldest = max(received, source.newest_change_age_seconds or 0)
        left = round(max(facts.retention_seconds - (oldest if since_empty is None else min(oldest, since_empty)), 0), 1)
    return Queue(**asdict(facts), seconds_until_loss=left, seconds_since_empty=since_empty)
