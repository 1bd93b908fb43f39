"""What operators have decided. Promotion fills these tables from the control records in landing."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import select

from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.held import MessageId
from kds_cdc.backends.state.tables import decisions, discards, erasures
from kds_cdc.catalog.decisions import Decision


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
            self.erase(decision.erased)

    def newest(self, limit: int) -> list[dict[str, Any]]:
        """The audit records of decisions of every kind, newest first."""
        query = select(decisions).order_by(decisions.c.decided_at.desc()).limit(limit)
        return [row._asdict() for row in self._database.rows(query)]

    def erase(self, guids: Collection[str]) -> None:
        self._database.upsert(erasures, [{"customer": guid} for guid in guids], replace=False)

    def discarded(self, landing_ids: Collection[str]) -> list[MessageId]:
        query = select(discards).where(self._database.among(discards.c.landing_id, landing_ids))
        return [(row.landing_id, row.landing_offset) for row in self._database.rows(query)]

    def erased(self) -> list[str]:
        return self._database.scalars(select(erasures.c.customer))
