"""What every stage's batches have in common: their size, their life cycle and what is left of a failed one."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kds_cdc.backends import Backends
from kds_cdc.backends.state.leases import Lease
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import Batch, Layer
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import ConflictError, KdsError, ObjectsDeniedError, describe
from kds_cdc.support import interruptions

if TYPE_CHECKING:
    import polars as pl


@dataclass(frozen=True)
class Job:
    """One stage's work for some tenants. The stage fills in `outputs`, and the sweep then marks them succeeded."""

    id: str
    lease: Lease
    tenants: dict[str, Tenant]
    inputs: Sequence[Batch]
    outputs: dict[str, Batch]
    database: str
    """From staging on, a job's tenants share one."""
    decode: Callable[..., Any]
    """Calls a function with the back ends as its first argument, perhaps in another process."""
    rejected: list[pl.DataFrame] = field(default_factory=list)
    """RAW records that the stage could not take, with a `cause` and `detail`. They are quarantined as it succeeds."""

    @property
    def rebuilt(self) -> list[str]:
        return [tenant_id for tenant_id, batch in self.outputs.items() if batch.rebuild]


Stage = Callable[[Backends, Job], None]


def within[T](items: Iterable[T], cap: float, size: Callable[[T], int]) -> Iterator[list[T]]:
    """Consecutive groups of at most `cap` in size. An item that is larger stands alone."""
    group: list[T] = []
    total = 0
    for item in items:
        if group and total + size(item) > cap:
            yield group
            group, total = [], 0
        group.append(item)
        total += size(item)
    if group:
        yield group


def first_within[T](items: Sequence[T], cap: int, size: Callable[[T], int]) -> list[T]:
    return next(within(items, cap, size), [])


@contextmanager
def running(backends: Backends, lease: Lease, layer: Layer, batches: Sequence[Batch]) -> Iterator[None]:
    """Record the batches before they write anything, so that whatever they leave behind can be found."""
    with backends.state.transaction():
        lease.check()
        backends.state.batches.start(batches)
    try:
        yield
    except Exception as error:
        with suppress(KdsError):  # the next holder of the lease will do it
            try:
                abandon(backends, lease, [layer], [str(batch.tenant_id) for batch in batches], describe(error))
            except ConflictError:
                _take_back(backends, batches)
        raise


def _take_back(backends: Backends, batches: Sequence[Batch]) -> None:
    """Delete what a worker wrote on waking from a stall, after the lease's next holder had cleared up behind it."""
    state, store = backends.state, backends.lake
    if not batches or state.batches.has_succeeded(batches[0].id):
        return
    tenants = state.tenants.all()
    for batch in (batch for batch in batches if batch.tenant_id in tenants):
        with suppress(ObjectsDeniedError):  # housekeeping finds this tenant's files later
            tenant = tenants[str(batch.tenant_id)]
            store.delete(lake.possible_keys(batch.layer, tenant, batch.id, backends.catalog.entities))


def abandon(
    backends: Backends,
    lease: Lease,
    layers: Collection[Layer],
    tenant_ids: Collection[str] | None,
    error: str = "Its worker stopped before it finished.",
) -> None:
    """Mark running batches as failed, and delete their objects. What they were to take stays queued."""
    state = backends.state
    with state.transaction():
        lease.check()
        failed = state.batches.fail_running(layers, tenant_ids, error)
        interruptions.record(state, failed)
        tenants = state.tenants.all() if failed else {}
        state.garbage.add(
            key
            for batch in failed
            for key in lake.possible_keys(
                batch.layer, tenants[str(batch.tenant_id)], batch.id, backends.catalog.entities
            )
        )
    if failed:
        state.garbage.collect(backends.lake)
