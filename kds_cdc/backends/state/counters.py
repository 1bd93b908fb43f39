"""Named numbers."""

import time

from sqlalchemy import case, select, update

from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.tables import counters
from kds_cdc.catalog.messages import Outcome

HEARTBEAT_COUNTER = "heartbeat_landed_ms"
SOURCE_TIME_COUNTER = "newest_source_ms"
SCHEMALESS_COUNTER = "schemaless_landed_ms"
_OF_ROWS = (Outcome.PROMOTED.value, Outcome.DUPLICATE.value)


class Counters:
    """Changing a counter locks it until the transaction ends."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def get(self, name: str) -> int:
        return sum(self._database.scalars(select(counters.c.value).where(counters.c.name == name)))

    def add(self, name: str, amount: int) -> None:
        self._set(name, counters.c.value + amount)

    def lock(self, name: str) -> None:
        """Keep everyone else who locks this name waiting until the transaction ends."""
        self.add(name, 0)

    def count(self, outcome: str, table: str | None, amount: int) -> None:
        """Add to an outcome's total. What a table's rows add is also kept apart, for `uncount`."""
        self.add(outcome, amount)
        if outcome in _OF_ROWS:
            self.add(f"{outcome} {table}", amount)

    def uncount(self, table: str) -> int:
        """Take a table's promoted and duplicate messages out of the totals. Returns how many they were."""
        counts = {outcome: self.get(f"{outcome} {table}") for outcome in _OF_ROWS}
        for outcome, amount in counts.items():
            self.count(outcome, table, -amount)
        return sum(counts.values())

    def raise_to(self, name: str, value: int) -> None:
        self._set(name, case((counters.c.value < value, value), else_=counters.c.value))

    def next(self, name: str) -> int:
        """A rising number. It follows the clock, so that it goes on rising after the state store is rebuilt."""
        with self._database.transaction():
            self.add(name, 1)
            self.raise_to(name, time.time_ns() // 1000)
            return self.get(name)

    def _set(self, name: str, value: object) -> None:
        change = update(counters).where(counters.c.name == name).values(value=value)
        with self._database.transaction():
            if not self._database.execute(change):
                self._database.upsert(counters, [{"name": name, "value": 0}], replace=False)
                self._database.execute(change)
