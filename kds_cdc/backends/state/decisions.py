"""What operators have decided. Promotion fills these tables from the control records in landing."""

from collections.abc import Collection, Mapping
from typing import Any

from sqlalchemy import select

from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.held import MessageId
from kds_cdc.backends.state.tables import decisions, discards, erased_rows
from kds_cdc.catalog.decisions import Decision

CUSTOMERS_AND_ORDERS = ""
"""The label of erased guids that were recorded without their table."""


class Decisions:
    def __init__(self, database: Database) -> None:
        self._database = database

    def record(self, landing_id: str, decision: Decision) -> None:
        audit = {
            "landing_id": landing_id,
            "action": decision.action,
            "actor": decision.actor,
            "reason": decision.reason,
            "subjects": decision.subjects,
            "decided_at": decision.decided_at,
        }
        discarded = [{"landing_id": name, "landing_offset": offset} for name, offset in decision.discarded]
        with self._database.transaction():
            self._database.upsert(decisions, [audit], replace=False)
            self._database.upsert(discards, discarded, replace=False)
            self.erase({CUSTOMERS_AND_ORDERS: decision.erased, **decision.erased_rows})

    def newest(self, limit: int) -> list[dict[str, Any]]:
        """The audit records of decisions of every kind, newest first."""
        query = select(decisions).order_by(decisions.c.decided_at.desc()).limit(limit)
        return [row._asdict() for row in self._database.rows(query)]

    def erase(self, keys: Mapping[str, Collection[str]]) -> None:
        """Record rows as erased. `keys` has the row keys of each table under the table's label."""
        rows = [{"label": label, "key": key} for label, own in keys.items() for key in own]
        self._database.upsert(erased_rows, rows, replace=False)

    def discarded(self, landing_ids: Collection[str]) -> list[MessageId]:
        query = select(discards).where(self._database.among(discards.c.landing_id, landing_ids))
        return [(row.landing_id, row.landing_offset) for row in self._database.rows(query)]

    def erased(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for label, key in self._database.rows(select(erased_rows)):
            found.setdefault(label, set()).add(key)
        return found
