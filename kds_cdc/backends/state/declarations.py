"""The declarations by which promotion has been working, and the landing batches that are yet to be read for them."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import delete, insert, literal, select

from kds_cdc.backends.state.counters import Counters
from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.tables import backfills, declared_tables, landing_objects
from kds_cdc.errors import ConflictError

_DIGEST = "catalog_digest"


class Declared(NamedTuple):
    """`tables.declared_tables` describes the fields."""

    name: str
    identity: str
    history: bool
    since: str


class Declarations:
    def __init__(self, database: Database, counters: Counters) -> None:
        self._database, self._counters = database, counters

    def digest(self) -> int:
        return self._counters.get(_DIGEST)

    def set_digest(self, digest: int) -> None:
        self._counters.add(_DIGEST, digest - self.digest())

    def require(self, digest: int) -> None:
        if self.digest() != digest:
            raise ConflictError(
                "Another worker has started with other tables in its settings. Give all workers the same"
                " kds-cdc.toml, and start this one again."
            )

    def all(self) -> dict[str, Declared]:
        return {row.name: Declared(*row) for row in self._database.rows(select(declared_tables))}

    def put(self, declared: Declared) -> None:
        self._database.upsert(declared_tables, [declared._asdict()])

    def remove(self, name: str) -> None:
        with self._database.transaction():
            self._database.execute(delete(declared_tables).where(declared_tables.c.name == name))
            self._database.execute(delete(backfills).where(backfills.c.table == name))

    def start_backfill(self, name: str) -> None:
        promoted = select(landing_objects.c.id, literal(name)).where(landing_objects.c.promoted_by.is_not(None))
        self._database.execute(insert(backfills).from_select(backfills.c.keys(), promoted))

    def backfill(self, limit: int) -> dict[str, list[str]]:
        """The oldest landing batches that are still to be read, each with the tables to read it for."""
        oldest = select(backfills.c.landing_id).distinct().order_by(backfills.c.landing_id).limit(limit)
        found: dict[str, list[str]] = {}
        for landing_id, table in self._database.rows(select(backfills).where(backfills.c.landing_id.in_(oldest))):
            found.setdefault(landing_id, []).append(table)
        return found

    def backfilling(self) -> list[str]:
        return sorted(self._database.scalars(select(backfills.c.table).distinct()))

    def finish_backfill(self, landing_ids: Collection[str]) -> None:
        self._database.execute(delete(backfills).where(self._database.among(backfills.c.landing_id, landing_ids)))
