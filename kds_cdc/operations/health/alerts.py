"""Checks health, sends each alert URL the findings that have changed, and reports the level to CloudWatch."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
from filelock import FileLock

from kds_cdc.backends import Backends
from kds_cdc.backends.channels import Channel, channels
from kds_cdc.errors import ConflictError, InputError, KdsError, describe
from kds_cdc.operations.common.leases import holding
from kds_cdc.operations.health.figures import outbox_note
from kds_cdc.operations.health.findings import QUEUE_FINDINGS, Finding, Level, unreadable
from kds_cdc.operations.health.outbox import Outbox
from kds_cdc.operations.health.status import Status, status
from kds_cdc.settings import Settings

ALERTS = "/alerts"
"""A lease, held from reading the status until all is sent, so that no sender repeats another or sends a stale alert."""
LOCAL_FILE = "alerts.json"


@dataclass
class Notified:
    status: Status | None = None
    fault: str | None = None
    """Why there is no status."""
    sent: int = 0
    errors: dict[str, KdsError] = field(default_factory=dict)
    """By the name of the URL or service that could not be reached."""

    @property
    def health(self) -> Level:
        return self.status.health if self.status else Level.CRITICAL


def has_recipients(settings: Settings) -> bool:
    return bool(settings.alert_urls or settings.metrics_namespace)


def notify(backends: Backends, max_lag_seconds: float | None = None) -> Notified:
    """One recipient's failure does not stop the others. A failure of the state store is itself sent as an alert."""
    settings, result = backends.settings, Notified()
    if not has_recipients(settings):
        raise InputError('There is nobody to notify. Set KDS_CDC_ALERT_URLS to a list such as ["slack://..."].')
    try:
        with holding(backends, ALERTS) as lease:
            state, result.status = backends.state, status(backends, max_lag_seconds)
            _report_level(settings, result)
            labels, unchecked = state.tenants.labels(), () if result.status.figures.queue else QUEUE_FINDINGS

            def save(note: str, outbox: Any) -> None:
                with state.transaction():
                    lease.check()
                    state.notes.put(note, outbox)

            for channel in channels(settings):
                stored = state.notes.get(note := outbox_note(channel), {})
                _send(channel, stored, partial(save, note), result, result.status.findings, labels, unchecked)
    except ConflictError:
        pass  # this sender stalled, and another has taken over what it had yet to send
    except Exception as error:
        result.status, result.fault = None, describe(error)
        _report_level(settings, result)
    _send_state_store_alert(settings, result)
    return result


def _report_level(settings: Settings, result: Notified) -> None:
    if settings.metrics_namespace:
        from kds_cdc.backends.cloudwatch import put_health

        try:
            put_health(settings.metrics_namespace, result.health.severity)
        except KdsError as error:
            result.errors["CloudWatch"] = error


def _send(
    channel: Channel,
    stored: Any,
    save: Callable[[Any], None],
    result: Notified,
    findings: Sequence[Finding],
    labels: Mapping[str, str],
    unchecked: Sequence[str] = (),
) -> None:
    """A message is saved before it is sent, and removed after. So a crash in between repeats it, and loses none."""
    outbox = msgspec.convert(stored, Outbox)
    outbox.update(findings, labels, unchecked)
    if outbox != msgspec.convert(stored, Outbox):
        save(msgspec.to_builtins(outbox))
    try:
        send = channel.open()
    except KdsError as error:
        result.errors[channel.name] = error
        return
    while outbox.unsent and channel.name not in result.errors:
        alert = outbox.unsent[0]
        try:
            send(alert.title, alert.body, alert.kind)
        except KdsError as error:
            result.errors[channel.name] = error
            outbox.postpone(alert.identity)
        else:
            del outbox.unsent[0]
            result.sent += 1
        save(msgspec.to_builtins(outbox))


def _send_state_store_alert(settings: Settings, result: Notified) -> None:
    """Send, or clear, the alert that the state store cannot be read.

    Its outbox cannot be in the state store, so each machine keeps one in a file. If the file cannot be written either,
    as on a full disk, the alert is repeated, which is better than none.
    """
    path, stored = settings.home / LOCAL_FILE, dict[str, Any]()
    findings = [unreadable(result.fault)] if result.fault else []

    def save(channel_id: str, outbox: Any) -> None:
        stored[channel_id] = outbox
        with suppress(OSError):
            path.write_text(json.dumps(stored))

    with ExitStack() as stack:
        with suppress(OSError, ValueError):
            if not settings.alert_urls or not (findings or path.exists()):
                return
            stack.enter_context(FileLock(f"{path}.lock"))
            stored.update(json.loads(path.read_text()))
        for channel in channels(settings):
            _send(channel, stored.get(channel.id, {}), partial(save, channel.id), result, findings, {})
