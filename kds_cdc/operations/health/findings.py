"""What the figures mean, and the command to run about each."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import datetime
from enum import StrEnum

from humanize import naturaldelta

from kds_cdc.catalog.batches import Layer
from kds_cdc.catalog.messages import Cause, Outcome
from kds_cdc.operations.health.figures import Figures, age
from kds_cdc.operations.health.guidance import GUIDANCE

CRITICAL_LAGS = 12
"""A lag of this many times the limit is critical: an hour, by default."""
NEWS_SECONDS = 7 * 86_400
"""For this long, a new epoch or a changed column is pointed out."""
UNSENT_SECONDS = 900
"""An alert URL that has refused a message for this long is a warning, which is sent to the other URLs."""
QUEUE_FINDINGS = ("retention", "intake_stopped", "source_silent", "rejected_files")
"""Nothing is known of these findings while the queue does not answer."""
_LISTED = 10


class Level(StrEnum):
    OK = "ok"
    WARNING = "warning"
    CRITICAL = "critical"

    @property
    def severity(self) -> int:
        """The exit status that monitors expect."""
        return list(Level).index(self)


@dataclass(frozen=True)
class Finding:
    level: Level
    """`ok` for what is worth knowing, and no fault."""
    name: str
    text: str
    command: str
    _: KW_ONLY
    subject: str | None = None
    """Tells findings of one name apart, such as by a cause or a store."""
    count: int | None = None
    """How many messages, files, objects or stores it is about."""
    causes: Sequence[str] = ()
    """Causes of held messages, or errors."""
    stores: Sequence[str] = ()
    """By id."""

    @property
    def identity(self) -> str:
        """The same for as long as the finding lasts, whatever its level and figures."""
        return f"{self.name}:{self.subject}" if self.subject else self.name


def findings(figures: Figures, max_lag: float) -> Iterator[Finding]:
    yield from _queue(figures, max_lag)
    yield from _faults(figures)
    yield from _tenants(figures)
    yield from _lag(figures, max_lag)
    yield from _backfill(figures)
    yield from _held(figures, max_lag)
    yield from _schemaless(figures)
    yield from _news(figures)
    yield from _stores(figures)
    yield from _alerts(figures)


def unreadable(error: str) -> Finding:
    """The only finding when the state store cannot be read."""
    return Finding(Level.CRITICAL, "state_unavailable", f"Health cannot be read. {error}", "kds-cdc doctor")


def listed(names: Sequence[str]) -> str:
    rest = f" and {len(names) - _LISTED:,} more" if len(names) > _LISTED else ""
    return ", ".join(names[:_LISTED]) + rest


def _queue(figures: Figures, max_lag: float) -> Iterator[Finding]:
    if (queue := figures.queue) is None:
        error = str(figures.queue_error)
        yield Finding(Level.CRITICAL, "queue_unreachable", error, "kds-cdc doctor", causes=[error])
        return
    left, quiet = queue.seconds_until_loss, figures.source.last_landed_age_seconds
    if left is not None and left < (queue.retention_seconds or 0) / 2:
        when = f"in {naturaldelta(left)}" if left else "already"
        text = f"The queue may be dropping messages {when}."
        yield Finding(Level.CRITICAL, "retention", text, "kds-cdc intake", count=queue.visible)
    # After a quiet night nothing has landed for hours, and the first message still has to wait for intake's next poll.
    is_being_drained = any(seconds is not None and seconds <= max_lag for seconds in (quiet, queue.seconds_since_empty))
    if queue.visible and not is_being_drained:
        since = "ever" if quiet is None else f"for {naturaldelta(quiet)}"
        text = f"The queue holds {queue.visible:,}, and nothing has landed {since}."
        yield Finding(Level.WARNING, "intake_stopped", text, "kds-cdc intake --until-empty", count=queue.visible)
    elif queue.retention_seconds and figures.source.heartbeat_age_seconds is not None and (quiet or 0) > max_lag:
        text = f"Not even a heartbeat has come for {naturaldelta(quiet or 0)}. Ask the vendor to check the connector."
        yield Finding(Level.WARNING, "source_silent", text, "kds-cdc doctor")
    if queue.rejected:
        text = f"{queue.rejected:,} unreadable file(s) are in the inbox's rejected/ folder, each beside its reason."
        yield Finding(
            Level.WARNING,
            "rejected_files",
            text,
            "kds-cdc ingest CORRECTED_FILE",
            count=queue.rejected,
            causes=list(queue.rejections),
        )


def _faults(figures: Figures) -> Iterator[Finding]:
    if outage := figures.outage:
        text = (
            f"Sweeps are failing, most recently at {datetime.fromisoformat(outage['at']):%F %T} UTC. {outage['error']}"
        )
        yield Finding(Level.CRITICAL, "outage", text, "kds-cdc doctor", causes=[outage["error"]])
    if missing := figures.raw_missing:
        text = (
            f"At least {missing['landing']:,} landing and {missing['tenant_raw']:,} tenant RAW object(s) are missing or"
            f" out of reach, such as {missing['example']}. Look for a lifecycle rule, a clean-up job or a new policy."
        )
        count = missing["landing"] + missing["tenant_raw"]
        yield Finding(Level.CRITICAL, "raw_missing", text, "kds-cdc verify", count=count, stores=missing["stores"])
    if unfinished := figures.erasure_unfinished:
        stores, error = unfinished["stores"], unfinished["error"]
        text = f"An erasure or removal has yet to reach {len(stores):,} store(s). {error}"
        command = "kds-cdc housekeeping --only erasures"
        yield Finding(
            Level.WARNING, "erasure_unfinished", text, command, count=len(stores), causes=[error], stores=stores
        )


def _stores(figures: Figures) -> Iterator[Finding]:
    if silent := figures.stores.silent:
        named = listed(
            [f"{one.label} for {one.hours:,} hours (usually {one.missed_orders:,} orders)" for one in silent]
        )
        text = (
            f"{len(silent):,} store(s) have sent no orders through hours in which they usually do: {named}."
            " Ask whether they are open and their kitchen displays are online. Pause one that has closed."
        )
        stores = [one.tenant_id for one in silent]
        yield Finding(Level.WARNING, "store_silent", text, "kds-cdc report", count=len(stores), stores=stores)
    if unheard := figures.stores.never_heard:
        text = (
            f"{len(unheard):,} store(s) have never been heard from: {listed(list(unheard.values()))}."
            " If they are open, check their ids, and that the vendor's feed includes them."
        )
        yield Finding(
            Level.OK, "store_never_heard", text, "kds-cdc tenants list", count=len(unheard), stores=[*unheard]
        )


def _alerts(figures: Figures) -> Iterator[Finding]:
    if unsent := figures.unsent_alerts:
        level = Level.WARNING if max(one.oldest_seconds for one in unsent) > UNSENT_SECONDS else Level.OK
        count = sum(one.alerts for one in unsent)
        text = f"{count:,} alert(s) have yet to be accepted by {listed([one.channel for one in unsent])}."
        yield Finding(level, "alerts_unsent", text, "kds-cdc status --notify", count=count)


def _tenants(figures: Figures) -> Iterator[Finding]:
    tenants = figures.tenants
    for tenant in tenants.moving:
        command = f"kds-cdc tenants move {tenant.tenant_id} --company {tenant.company_id} --database {tenant.database}"
        store, text = tenant.tenant_id, f"The move of {tenant.tenant_id} has not finished."
        yield Finding(Level.CRITICAL, "move_unfinished", text, command, subject=store, count=1, stores=[store])
    if failing := [tenant_id for tenant_id in tenants.failing if tenant_id not in tenants.paused]:
        text = f"{len(failing):,} tenant(s) are failing. {failing[0]} stopped at {tenants.failing[failing[0]]['error']}"
        errors = list(dict.fromkeys(tenants.failing[tenant_id]["error"] for tenant_id in failing))
        yield Finding(
            Level.CRITICAL, "tenants_failing", text, "kds-cdc run", count=len(failing), causes=errors, stores=failing
        )
    if paused := tenants.paused:
        text = f"{len(paused):,} tenant(s) are paused. Their messages are still captured."
        command = f"kds-cdc tenants resume {paused[0]}"
        yield Finding(Level.OK, "tenants_paused", text, command, count=len(paused), stores=paused)


def _lag(figures: Figures, max_lag: float) -> Iterator[Finding]:
    """Paused and failing tenants have their own findings."""
    behind = [one for one in figures.tenants.behind if one.why in ("queued", "running")]
    waits = [(one.waited_seconds, one.layer) for one in behind]
    if figures.events[Outcome.PENDING]:
        waits.append((figures.layers[Layer.TENANT_RAW].lag_seconds, Layer.TENANT_RAW.value))
    if waits:
        lag, layer = max(waits)
        level = Level.CRITICAL if lag > CRITICAL_LAGS * max_lag else Level.WARNING if lag > max_lag else Level.OK
        text = f"Messages have waited {naturaldelta(lag)} to reach {layer}."
        late = [one.tenant_id for one in behind if one.waited_seconds > max_lag]
        yield Finding(level, "lag", text, "kds-cdc run", stores=late)


def _backfill(figures: Figures) -> Iterator[Finding]:
    if tables := ", ".join(figures.backfilling):
        text = f"A backfill is under way for {tables}: messages from before the declaration have yet to be loaded."
        yield Finding(Level.OK, "backfill", text, "kds-cdc run")


def _held(figures: Figures, max_lag: float) -> Iterator[Finding]:
    for held in figures.held:
        is_waiting = held.outcome == Outcome.WAITING
        level = Level.OK if is_waiting and held.oldest_seconds <= max_lag else Level.WARNING
        text = f"{held.messages:,} message(s) are {held.outcome}: {held.cause}. {GUIDANCE[held.cause]}"
        command = f"kds-cdc quarantine list{' --waiting' if is_waiting else ''} --cause {held.cause}"
        yield Finding(
            level,
            held.outcome,
            text,
            "kds-cdc tables" if held.cause == Cause.UNSUPPORTED_TABLE else command,
            subject=held.cause,
            count=held.messages,
            causes=[held.cause],
            stores=held.stores,
        )


def _schemaless(figures: Figures) -> Iterator[Finding]:
    """It is only a note once `column_types` is set, since the operator then knows of it."""
    if figures.source.lacks_schema_blocks:
        text = (
            "Messages come without schema blocks, so decimals stay base64 and dates stay numbers. Ask the vendor for"
            " schemas.enable=true, or declare those columns in `column_types` and replay from tenant_raw."
        )
        yield Finding(Level.OK if figures.declared_types else Level.WARNING, "no_schema_blocks", text, "kds-cdc schema")


def _news(figures: Figures) -> Iterator[Finding]:
    if not figures.tenants.registered:
        yield Finding(Level.OK, "no_tenants", "No tenant is registered.", "kds-cdc tenants import FILE")
    epochs = figures.source.epochs
    if len(epochs) > 1 and ((new := epochs[-1]).last_at - new.first_at).total_seconds() < NEWS_SECONDS:
        text = (
            f"A new source epoch began at {new.first_at:%F %T} UTC, at {new.first_position}: a failover or a restore."
            " Its changes win. Check that none were lost in the switch."
        )
        yield Finding(Level.OK, "new_epoch", text, "kds-cdc reconcile EXTRACTS")
    if any(age(change["at"]) < NEWS_SECONDS for change in figures.schema_changes["staging"]):
        yield Finding(Level.OK, "schema_changed", "Staging columns have changed this week.", "kds-cdc schema")
    if cut := figures.rows_with_cut_text:
        text = (
            f"{cut:,} row version(s) had text cut, or a zero date made NULL, to fit the warehouse. RAW has them whole."
        )
        command = 'kds-cdc query "SELECT _key, _cut_columns FROM staging.kds_orders WHERE _cut_columns IS NOT NULL"'
        yield Finding(Level.OK, "cut_text", text, command, count=cut)
