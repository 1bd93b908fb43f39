"""The state store, on SQLite or PostgreSQL. Landing, the tenant mapping and the settings can rebuild all of it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from sqlalchemy import func, select

from kds_cdc.backends.objects import ObjectStore
from kds_cdc.backends.state import tables
from kds_cdc.backends.state.activity import Activity
from kds_cdc.backends.state.batch_history import BatchHistory
from kds_cdc.backends.state.batches import Batches
from kds_cdc.backends.state.checkpoints import Checkpoints
from kds_cdc.backends.state.columns import ColumnRegistry
from kds_cdc.backends.state.counters import Counters
from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.decisions import Decisions
from kds_cdc.backends.state.declarations import Declarations
from kds_cdc.backends.state.garbage import Garbage
from kds_cdc.backends.state.held import Held
from kds_cdc.backends.state.landing import LandingObjects
from kds_cdc.backends.state.leases import Leases
from kds_cdc.backends.state.notes import Notes
from kds_cdc.backends.state.promotion_log import PromotionLog
from kds_cdc.backends.state.rewrites import BEFORE_ANY_HOUR, Rewrite, Rewrites
from kds_cdc.backends.state.tenants import Tenants
from kds_cdc.backends.state.unreported import Unreported
from kds_cdc.catalog.batches import Layer
from kds_cdc.catalog.decisions import Decision
from kds_cdc.catalog.messages import Outcome
from kds_cdc.catalog.tenants import Details

if TYPE_CHECKING:
    from kds_cdc.backends.state.index import Index


class State:
    """Each method is atomic. To make several calls atomic together, put them inside `transaction()`."""

    def __init__(self, url: str, lake: Callable[[], ObjectStore]) -> None:
        """The lake holds the index's archive, and is opened only if that is needed."""
        self.database, self._lake = Database(url), lake
        self.counters = Counters(self.database)
        self.leases = Leases(self.database, self.counters)
        self.tenants = Tenants(self.database)
        self.landing = LandingObjects(self.database, self.counters)
        self.held = Held(self.database)
        self.batches = Batches(self.database)
        self.checkpoints = Checkpoints(self.database)
        self.history = BatchHistory(self.database)
        self.promotion_log = PromotionLog(self.database)
        self.columns = ColumnRegistry(self.database, self.counters)
        self.decisions = Decisions(self.database)
        self.declarations = Declarations(self.database, self.counters)
        self.garbage = Garbage(self.database)
        self.rewrites = Rewrites(self.database)
        self.notes = Notes(self.database)
        self.unreported = Unreported(self.database)
        self.activity = Activity(self.database)

    @cached_property
    def index(self) -> Index:
        from kds_cdc.backends.state.index import Index  # it imports Polars, which `status` can do without

        return Index(self.database, self._lake)

    def index_files(self) -> set[str]:
        """The keys of the index's archive."""
        return set(self.database.scalars(select(tables.index_segments.c.key)))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.database.transaction():
            yield

    def obey(self, landing_id: str, decision: Decision) -> None:
        """Record a landed decision. What it discards is released, for promotion to give it its new outcome."""
        with self.transaction():
            self.decisions.record(landing_id, decision)
            self.held.release_messages(decision.discarded)
            if decision.action == "erase":
                self.rewrites.request(Rewrite.LOADED_VALUES, [BEFORE_ANY_HOUR])
            for tenant_id in {location.tenant_id for location in decision.removed}:
                self.tenants.remove(tenant_id, decision.removed)
                self.batches.remove_tenant(tenant_id)
                self.held.release_stores([tenant_id])
                self.rewrites.request(Rewrite.RAW_VALUES, [BEFORE_ANY_HOUR])

    def describe_tenants(self, details: Mapping[str, Details]) -> None:
        """The next sweep takes the details to the warehouse."""
        with self.transaction():
            self.tenants.set_details(details)
            self.batches.queue_empty(Layer.STAGING, details.keys())

    def outcomes(self) -> dict[str, int]:
        """`landed` and a count for each outcome, as of one moment. None is derived from the others."""
        counters, held, landing = tables.counters.c, tables.held.c, tables.landing_objects.c
        counts = dict.fromkeys(("landed", *(outcome.value for outcome in Outcome)), 0)
        parts = select(counters.name, counters.value).where(counters.name.in_(counts))
        query = parts.union_all(
            select(held.outcome, func.count()).where(held.counted).group_by(held.outcome),
            select(func.lower(Outcome.PENDING.value), func.sum(landing.rows)).where(landing.promoted_by.is_(None)),
        )
        for name, count in self.database.rows(query):
            counts[name] += int(count or 0)
        return counts
