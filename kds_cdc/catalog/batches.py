"""The layers, and the batches in which data moves from one to the next."""

import secrets
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from enum import StrEnum


class Layer(StrEnum):
    """Named as the Dagster assets."""

    LANDING_RAW = "landing_raw"
    TENANT_RAW = "tenant_raw"
    NORMALIZED_LOAD = "normalized_load"
    STAGING = "staging"
    CURATED = "curated"
    EXPORT = "export"

    @property
    def upstream(self) -> Layer:
        return LAYERS[LAYERS.index(self) - 1]

    @property
    def below(self) -> tuple[Layer, ...]:
        return LAYERS[LAYERS.index(self) + 1 :]


LAYERS = tuple(Layer)
TENANT_LAYERS = Layer.LANDING_RAW.below


class Status(StrEnum):
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


def now() -> datetime:
    """UTC without a zone, as every store holds it."""
    return datetime.now(UTC).replace(tzinfo=None)


def parse_time(text: str) -> datetime:
    """An ISO time as a person gives it, in UTC unless it has an offset."""
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError("write a time like 2026-05-01, 2026-05-01T18:30 or 2026-05-01T18:30-05:00") from None
    return moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment


_ID_TIME = "%Y%m%dT%H%M%S%f"
AFTER_ANY_ID = "z"
"""Sorts after every batch id. Appended to a prefix, it sorts after every id that has the prefix."""


def new_batch_id() -> str:
    """Sorts by time, and is safe in object keys and SQL literals."""
    return f"{id_at(now())}-{secrets.token_hex(3)}"


def id_at(moment: datetime) -> str:
    """What the id of a batch from this moment starts with."""
    return moment.strftime(_ID_TIME)


def end_of_day(batch_id: str) -> str:
    """Sorts after every id of the batch's day, and before the next day's."""
    return batch_id[: len("20260101")] + AFTER_ANY_ID


def time_of(batch_id: str) -> datetime:
    return datetime.strptime(batch_id.partition("-")[0], _ID_TIME)


@dataclass
class Batch:
    """One tenant's share of one unit of work. Tenants that were processed together share the id.

    A landing object is a batch too, with no tenant.
    """

    id: str
    layer: Layer
    tenant_id: str | None
    status: Status = Status.RUNNING
    upstream_ids: list[str] = field(default_factory=list)
    objects: dict[str, int] = field(default_factory=dict)
    """Size in bytes by object key: in the landing store for landing, else in the lake."""
    rows: int = 0
    bytes: int = 0
    """What the rows take in memory, which caps the next layer's batches."""
    counts: dict[str, int] = field(default_factory=dict)
    """Rows by entity, and other figures worth showing."""
    first_position: str | None = None
    last_position: str | None = None
    """The lowest and highest source coordinates, as `file:pos:row`."""
    first_place: int | None = None
    last_place: int | None = None
    """`first_position` and `last_position` as integers, which compare in source order."""
    rebuild: bool = False
    """Ends a replay of the whole tenant: each layer that it reaches drops what the replay did not restore."""
    landed_at: datetime = field(default_factory=now)
    """When its oldest message landed."""
    started_at: datetime = field(default_factory=now)
    finished_at: datetime | None = None
    error: str | None = None

    def add(self, counts: Mapping[str, int], rows: int, size: int) -> None:
        for name, count in counts.items():
            self.counts[name] = self.counts.get(name, 0) + count
        self.rows += rows
        self.bytes += size

    @classmethod
    def following(cls, upstream: Sequence[Batch], batch_id: str, layer: Layer) -> Batch:
        batch = cls(batch_id, layer, upstream[0].tenant_id, upstream_ids=[source.id for source in upstream])
        batch.landed_at = min(source.landed_at for source in upstream)
        batch.rebuild = any(source.rebuild for source in upstream)
        if placed := [source for source in upstream if source.first_place is not None]:
            batch.first_place, batch.first_position = min((one.first_place, one.first_position) for one in placed)
            batch.last_place, batch.last_position = max((one.last_place, one.last_position) for one in placed)
        return batch


@dataclass(frozen=True)
class Window:
    """A part of the stream, by landing time (UTC) and by `file:pos` coordinates. Both ends are included."""

    since: datetime | None = None
    until: datetime | None = None
    first: str | None = None
    last: str | None = None


Failures = dict[str, str]
"""Why each failed tenant stopped, in words that are safe to log."""

Observer = Callable[[Sequence[Batch]], None]
"""Told of batches of one layer, once they have succeeded and are durable."""


def unobserved(batches: Sequence[Batch]) -> None:
    """The observer of callers that need none."""
