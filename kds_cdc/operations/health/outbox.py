"""The findings that one alert URL has been told of, and the alerts that it has yet to accept."""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from msgspec import Struct

from kds_cdc.catalog.batches import now
from kds_cdc.operations.health.findings import Finding, Level, listed

MAX_UNSENT = 100
_SPREADING = ("tenants_failing", "store_silent", "raw_missing", "erasure_unfinished")
"""Findings that are sent again when they reach another store. The others' stores change from minute to minute."""


class Alert(Struct):
    identity: str
    kind: str
    body: str
    at: datetime

    @property
    def title(self) -> str:
        """The same for all alerts about one finding, since PagerDuty identifies an incident by its title."""
        return f"kds-cdc: {self.identity}"


class Known(Struct):
    name: str
    level: Level
    stores: list[str]
    since: datetime


class Outbox(Struct):
    known: dict[str, Known] = {}
    """By identity: the warnings and critical findings that the URL has been sent, or will be."""
    unsent: list[Alert] = []

    def update(self, findings: Sequence[Finding], labels: Mapping[str, str], unchecked: Collection[str] = ()) -> None:
        """Queue an alert for each finding that is new, worse or gone. A finding named in `unchecked` is never gone."""
        moment, current = now(), {one.identity: one for one in findings if one.level is not Level.OK}
        for identity, finding in current.items():
            old = self.known.get(identity)
            stores = list(finding.stores) if finding.name in _SPREADING else []
            further = sorted(set(stores).difference(old.stores)) if old else []
            if not old or further or finding.level.severity > old.level.severity:
                kind = "failure" if finding.level is Level.CRITICAL else "warning"
                lines = [
                    f"{finding.level.capitalize()}{', and worse than before' if old else ''}: {finding.text}",
                    *_store_lines("Further stores" if further else "Stores", further or finding.stores, labels),
                    f"Next: {finding.command}",
                    f"Seen at {moment:%F %T} UTC.",
                ]
                self.unsent.append(Alert(identity, kind, "\n".join(lines), moment))
            self.known[identity] = Known(finding.name, finding.level, stores, old.since if old else moment)
        for identity, old in list(self.known.items()):
            if identity not in current and old.name not in unchecked:
                lasted = f"Cleared at {moment:%F %T} UTC. It was first seen at {old.since:%F %T}."
                body = "\n".join([lasted, *_store_lines("Stores", old.stores, labels)])
                self.unsent.append(Alert(identity, "success", body, moment))
                del self.known[identity]
        self._trim()

    def postpone(self, identity: str) -> None:
        """Put this finding's alerts last, in case the service refuses only them."""
        self.unsent.sort(key=lambda alert: alert.identity == identity)

    def _trim(self) -> None:
        """If a URL has been down for long, keep only the newest alert about each finding."""
        if len(self.unsent) > MAX_UNSENT:
            self.unsent = list({alert.identity: alert for alert in self.unsent}.values())


def _store_lines(heading: str, stores: Sequence[str], labels: Mapping[str, str]) -> list[str]:
    """Only registered tenants are named. Any other store guid is row content, which alerts must not hold."""
    named = [labels[store] for store in stores if store in labels]
    return [f"{heading}: {listed(named)}"] if named else []
