"""What one pass of promotion works on: new landing objects, released messages, or a new table's old ones."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, compress

import msgspec
import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.state.landing import Landed
from kds_cdc.catalog.batches import Batch, now
from kds_cdc.catalog.decisions import Decision
from kds_cdc.catalog.messages import Cause, Origin
from kds_cdc.debezium import order
from kds_cdc.layers.landing_raw import landing
from kds_cdc.layers.landing_raw.landing import MESSAGE
from kds_cdc.layers.tenant_raw import rereading, source_databases
from kds_cdc.layers.tenant_raw.bodies import BODY_TEXT, with_bodies
from kds_cdc.layers.tenant_raw.outcomes import without_held
from kds_cdc.support.batching import first_within, within

MAX_OBJECTS = 5_000
"""One message group lands ten messages an object. This many make a full batch."""
MAX_RELEASED = 50_000
MESSAGE_OVERHEAD = 520
"""What a message counts for while its body is unread, so that a flood of tiny ones cannot fill the memory."""
PASS_BATCHES = 2.5
"""A pass takes this many times `batch_bytes`. Each pass writes a file for each tenant and table, so few are best."""

_PARSED_AT_ONCE = 10_000
_UNUSED = ("source", "attributes")
_HISTORY = pl.Schema(
    {"counted": pl.Boolean(), "deduplicated": pl.Boolean(), "attempts": pl.Int64(), "held_since": pl.Datetime("us")}
)
"""What earlier passes did with a message. `counted`: its outcome is yet to be added to the totals. `deduplicated`: it
has been compared with earlier messages, and is no copy. `attempts`: how often it has been held."""


@dataclass(frozen=True)
class Taken:
    messages: pl.DataFrame
    """Landing's columns but the bodies, with `_HISTORY`, `place`, `baseline`, `discarded` and the row number `n`."""
    bodies: pl.LazyFrame
    """Their landing objects, still compressed."""
    landed: Sequence[Landed] = ()
    replayed_tenants: Collection[str] | None = None
    is_backfill: bool = False
    """The messages are those of newly declared tables in `landed`, and have so far been counted as ignored."""

    @property
    def landing_ids(self) -> list[str]:
        return [one.id for one in self.landed]

    def parts(self, cap: int) -> list[Taken]:
        """The same in consecutive parts of at most `cap` bytes. A landing batch is not divided."""
        ranges = sorted((one.id, one.last_id) for one in self.landed)
        ranges = ranges or [(one, one) for one in self.messages["landing_id"].unique().sort()]
        reached = ["", *accumulate((last for _, last in ranges), max)]
        # Joined batches can interleave, and then stay together.
        starts = pl.Series([first for (first, _), last in zip(ranges, reached, strict=False) if first > last])

        def numbers(ids: pl.Series) -> pl.Series:
            return starts.search_sorted(ids, "right")

        of_messages, of_landed = (
            numbers(self.messages["landing_id"]),
            numbers(pl.Series(self.landing_ids, dtype=pl.String)),
        )
        sizes = dict.fromkeys(range(1, starts.len() + 1), 0)
        sizes |= self.messages.select("size", number=of_messages).group_by("number").agg(pl.sum("size")).rows()
        return [
            replace(
                self,
                messages=self.messages.filter(of_messages.is_between(own[0], own[-1])),
                landed=list(compress(self.landed, of_landed.is_between(own[0], own[-1]))),
            )
            for own in within(list(sizes), cap, sizes.__getitem__)
        ]


def take(backends: Backends, *, backfill_first: bool) -> Taken:
    """Released messages come before new ones. A backfill comes last, unless it is its turn."""
    state, cap = backends.state, backends.settings.batch_bytes
    pending = state.landing.pending(MAX_OBJECTS)
    released = state.held.released(MAX_RELEASED)
    if (backfill_first or not (pending or released)) and (tables := state.declarations.backfill(MAX_OBJECTS)):
        return _backfill(backends, tables)
    if released or not pending:
        rows = first_within(released, cap, lambda row: row.bytes + MESSAGE_OVERHEAD)
        names = (*MESSAGE, *_HISTORY)
        history = pl.DataFrame(
            [[getattr(row, name) for name in names] for row in rows], landing.MESSAGE_SCHEMA | _HISTORY, orient="row"
        )
        messages, bodies = _opened(landing.read_messages(backends, history.select(MESSAGE).rows()).lazy())
        return Taken(_prepared(backends, messages.join(history, on=MESSAGE, maintain_order="left"), bodies), bodies)
    landed = first_within(pending, cap, size_of)
    messages, bodies = _opened(landing.scan(backends, [one.id for one in landed]))
    _obey(backends, messages, bodies)
    messages = _with_history(messages, counted=True, deduplicated=False)
    return Taken(_prepared(backends, messages, bodies), bodies, landed)


def _backfill(backends: Backends, tables: Mapping[str, list[str]]) -> Taken:
    wanted = sorted(tables[min(tables)])
    alike = backends.state.landing.get([one for one, own in tables.items() if sorted(own) == wanted])
    landed = first_within(alike, backends.settings.batch_bytes, size_of)
    landing_ids, is_wanted = [one.id for one in landed], pl.col("table").str.to_lowercase().is_in(wanted)
    # An old object that is gone must not stop the live messages, which take turns with these.
    messages, bodies = _opened(landing.scan(backends, landing_ids, skip_missing=True).filter(is_wanted))
    messages = _with_history(messages, counted=True, deduplicated=False).with_columns(held_since=now())
    return Taken(_prepared(backends, messages, bodies), bodies, landed, is_backfill=True)


def size_of(landed: Batch) -> int:
    """What it counts for against `batch_bytes` in a pass."""
    return max(int(landed.bytes / PASS_BATCHES), landed.rows * MESSAGE_OVERHEAD)


def again(
    backends: Backends,
    landing_ids: Collection[str],
    places: tuple[int, int] | None,
    tenant_ids: Collection[str],
    skip_missing: bool,
) -> Taken:
    """For a replay: messages that already have an outcome. Held ones are left out, as they were never promoted."""
    messages, bodies = _opened(landing.scan(backends, landing_ids, skip_missing=skip_missing))
    if places:
        messages = messages.filter(order.with_place(messages)["place"].is_between(*places))
    messages = _with_history(without_held(backends.state, messages), counted=False, deduplicated=True)
    return Taken(_prepared(backends, messages, bodies), bodies, (), tenant_ids)


def _opened(scan: pl.LazyFrame) -> tuple[pl.DataFrame, pl.LazyFrame]:
    return scan.drop(*BODY_TEXT, *_UNUSED).collect().rechunk(), scan


def _with_history(messages: pl.DataFrame, *, counted: bool, deduplicated: bool) -> pl.DataFrame:
    history = {"counted": counted, "deduplicated": deduplicated, "attempts": 0, "held_since": "landed_at"}
    return messages.with_columns(**history).cast(_HISTORY)


def _obey(backends: Backends, messages: pl.DataFrame, bodies: pl.LazyFrame) -> None:
    """Apply the operators' decisions among the messages, such as to discard or to erase."""
    records = with_bodies(messages.filter(cause=Cause.CONTROL.value), bodies)
    for landing_id, body in records.select("landing_id", "tail").iter_rows():
        backends.state.obey(landing_id, msgspec.json.decode(body, type=Decision))


def _prepared(backends: Backends, messages: pl.DataFrame, bodies: pl.LazyFrame) -> pl.DataFrame:
    discarded = landing.ids(backends.state.decisions.discarded(messages["landing_id"].unique().to_list()))
    messages = messages.with_row_index("n").with_columns(discarded=False)
    if not discarded.is_empty():
        marked = messages.join(discarded, on=MESSAGE, how="semi")["n"]
        messages = messages.with_columns(discarded=pl.col("n").is_in(marked.implode()))
    if not (outdated := messages.filter(rereading.is_due(backends.catalog))).is_empty():
        # Parsing holds each body several times over.
        pieces = with_bodies(outdated, bodies).iter_slices(_PARSED_AT_ONCE)
        reread = [rereading.up_to_date(backends, piece).select(messages.columns) for piece in pieces]
        messages = pl.concat([messages.filter(~rereading.is_due(backends.catalog)), *reread]).sort("n")
    messages = source_databases.reject_others(messages, source_databases.of(backends, messages))
    return order.with_place(messages.with_columns(baseline=pl.col("origin") == Origin.BASELINE.value)).drop("origin")
