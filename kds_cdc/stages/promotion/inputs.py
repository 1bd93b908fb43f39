"""What one pass of promotion works on: new landing objects, or held messages that have been released."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import msgspec
import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.model import order
from kds_cdc.model.batches import Batch
from kds_cdc.model.decisions import Decision
from kds_cdc.model.messages import Cause, Origin
from kds_cdc.stages import landing
from kds_cdc.stages.batching import first_within, within
from kds_cdc.stages.landing import MESSAGE
from kds_cdc.stages.promotion import rereading, source_databases
from kds_cdc.stages.promotion.bodies import BODY_TEXT, UnreadBodies
from kds_cdc.stages.promotion.outcomes import without_held

MAX_OBJECTS = 5_000
"""One message group lands ten messages an object. This many make a full batch."""
MAX_RELEASED = 50_000
MESSAGE_OVERHEAD = 400
"""What a message counts for while its body is unread, so that a flood of tiny ones cannot fill the memory."""
BODY_SHARES = 4
"""A pass reads its bodies in at most about this many shares. Each takes another scan, but a pass for each would write
as many times the files."""

_UNUSED = ("source", "attributes")
_HISTORY = pl.Schema(
    {"counted": pl.Boolean(), "deduplicated": pl.Boolean(), "attempts": pl.Int64(), "held_since": pl.Datetime("us")}
)


@dataclass(frozen=True)
class Taken:
    messages: pl.DataFrame
    """Landing's columns but the bodies, with `_HISTORY`, `place`, `baseline`, `discarded` and the row number `n`."""
    bodies: UnreadBodies
    landing_ids: Sequence[str] = field(default_factory=list)
    replayed_tenants: Collection[str] | None = None

    def parts(self) -> list["Taken"]:
        """The same in consecutive parts whose bodies each fit in one share. A landing batch is not divided."""
        sizes = self.messages.group_by("landing_id", maintain_order=True).agg(pl.sum("size")).rows()
        groups = [[one for one, _ in group] for group in within(sizes, self.bodies.cap, lambda pair: pair[1])]
        return [
            replace(
                self,
                messages=self.messages.filter(pl.col("landing_id").is_in(own)),
                landing_ids=self.landing_ids and own,
            )
            for own in groups
        ]


def take(backends: Backends) -> Taken:
    state, cap = backends.state, backends.settings.batch_bytes
    pending = state.landing.pending(MAX_OBJECTS)
    released = state.held.released(MAX_RELEASED)
    if released or not pending:
        rows = first_within(released, cap, lambda row: row.bytes + MESSAGE_OVERHEAD)
        names = (*MESSAGE, *_HISTORY)
        history = pl.DataFrame(
            [[getattr(row, name) for name in names] for row in rows], landing.MESSAGE_SCHEMA | _HISTORY, orient="row"
        )
        messages, bodies = _opened(backends, landing.read_messages(backends, history.select(MESSAGE).rows()).lazy())
        return Taken(_prepared(backends, messages.join(history, on=MESSAGE, maintain_order="left"), bodies), bodies)
    landing_ids = [batch.id for batch in first_within(pending, cap, size_of)]
    messages, bodies = _opened(backends, landing.scan(backends, landing_ids))
    _obey(backends, messages, bodies)
    messages = _with_history(messages, counted=True, deduplicated=False)
    return Taken(_prepared(backends, messages, bodies), bodies, landing_ids)


def size_of(landed: Batch) -> int:
    """What it counts for against `batch_bytes` in a pass."""
    return max(landed.bytes // BODY_SHARES, landed.rows * MESSAGE_OVERHEAD)


def again(
    backends: Backends, landing_ids: Collection[str], places: tuple[int, int] | None, tenant_ids: Collection[str]
) -> Taken:
    """Messages that are held are left out: they have yet to be promoted for the first time."""
    messages, bodies = _opened(backends, landing.scan(backends, landing_ids))
    if places:
        messages = messages.filter(order.with_place(messages)["place"].is_between(*places))
    messages = _with_history(without_held(backends.state, messages), counted=False, deduplicated=True)
    return Taken(_prepared(backends, messages, bodies), bodies, (), tenant_ids)


def _opened(backends: Backends, scan: pl.LazyFrame) -> tuple[pl.DataFrame, UnreadBodies]:
    return scan.drop(*BODY_TEXT, *_UNUSED).collect().rechunk(), UnreadBodies(scan, backends.settings.batch_bytes)


def _with_history(messages: pl.DataFrame, *, counted: bool, deduplicated: bool) -> pl.DataFrame:
    history = {"counted": counted, "deduplicated": deduplicated, "attempts": 0, "held_since": "landed_at"}
    return messages.with_columns(**history).cast(_HISTORY)


def _obey(backends: Backends, messages: pl.DataFrame, bodies: UnreadBodies) -> None:
    for records in bodies.of(messages.filter(cause=Cause.CONTROL.value)):
        for landing_id, body in records.select("landing_id", "tail").iter_rows():
            backends.state.obey(landing_id, msgspec.json.decode(body, type=Decision))


def _prepared(backends: Backends, messages: pl.DataFrame, bodies: UnreadBodies) -> pl.DataFrame:
    discarded = landing.ids(backends.state.decisions.discarded(messages["landing_id"].unique().to_list()))
    messages = messages.with_row_index("n").with_columns(discarded=False)
    if not discarded.is_empty():
        marked = messages.join(discarded, on=MESSAGE, how="semi")["n"]
        messages = messages.with_columns(discarded=pl.col("n").is_in(marked.implode()))
    if not (outdated := messages.filter(rereading.is_due())).is_empty():
        reread = [rereading.up_to_date(backends, share).select(messages.columns) for share in bodies.of(outdated)]
        messages = pl.concat([messages.filter(~rereading.is_due()), *reread]).sort("n")
    messages = source_databases.reject_others(messages, source_databases.of(backends, messages))
    return order.with_place(messages.with_columns(baseline=pl.col("origin") == Origin.BASELINE.value)).drop("origin")
