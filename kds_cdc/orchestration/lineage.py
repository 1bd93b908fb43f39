"""Records each finished batch in Dagster's history, once. A materialization sums a partition's batches."""

import logging
import re
import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import Any

import dagster as dg

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import LAYERS, Batch, Layer, Observer
from kds_cdc.catalog.tenants import Details
from kds_cdc.errors import describe
from kds_cdc.orchestration.instance import open_instance
from kds_cdc.orchestration.internals import Step, store_events
from kds_cdc.orchestration.partitions import add_hours, add_partitions, partition_of
from kds_cdc.settings import Settings

# Dagster keeps every event, so lists are cut. The state store has them whole.
MAX_UPSTREAM_IDS = 200
MAX_OBJECTS = 20

REPORT_SECONDS = 15
_RECORDED_BEHIND = (Layer.TENANT_RAW, Layer.NORMALIZED_LOAD, Layer.STAGING)

log = logging.getLogger(__name__)


def _coordinates(position: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", position)]


@dataclass
class _Listing:
    limit: int
    items: dict[str, None] = field(default_factory=dict)
    is_cut: bool = False

    def add(self, items: Iterable[str]) -> None:
        new = (item for item in items if item not in self.items)
        self.items.update(dict.fromkeys(islice(new, self.limit - len(self.items))))
        self.is_cut = self.is_cut or next(new, None) is not None


@dataclass
class _Total:
    """The sum of a partition's batches."""

    batch_ids: list[str] = field(default_factory=list)
    upstream_ids: _Listing = field(default_factory=lambda: _Listing(MAX_UPSTREAM_IDS))
    objects: _Listing = field(default_factory=lambda: _Listing(MAX_OBJECTS))
    counts: Counter[str] = field(default_factory=Counter)
    rows: int = 0
    positions: list[str] = field(default_factory=list)
    lag_seconds: float = 0.0

    def add(self, batch: Batch) -> None:
        if batch.layer is Layer.EXPORT:  # it may have deleted the files of those before it
            self.objects = _Listing(MAX_OBJECTS)
        self.batch_ids.append(batch.id)
        self.upstream_ids.add(batch.upstream_ids)
        self.objects.add(batch.objects)
        self.counts.update(batch.counts)
        self.rows += batch.rows
        ends = sorted(filter(None, (*self.positions, batch.first_position, batch.last_position)), key=_coordinates)
        self.positions = ends[:1] + ends[-1:]
        if batch.finished_at:
            self.lag_seconds = max(self.lag_seconds, (batch.finished_at - batch.landed_at).total_seconds())

    def metadata(self, store_url: str, *, is_idle: bool) -> dict[str, Any]:
        values: dict[str, Any] = {"batch_ids": self.batch_ids, "upstream_batch_ids": list(self.upstream_ids.items)}
        if self.positions:
            values["first_position"], values["last_position"] = self.positions
        lists = {"upstream_batch_ids": self.upstream_ids} | ({} if is_idle else {"objects": self.objects})
        if cut := [name for name, listing in lists.items() if listing.is_cut]:
            values["shortened"] = ", ".join(cut)
        if is_idle:  # it wrote nothing, and housekeeping may have removed what its last batch wrote
            return values | {"objects": [], "rows": 0, "batches": 0, "idle": True}
        figures = {"rows": self.rows, "batches": len(self.batch_ids), "lag_seconds": round(self.lag_seconds, 3)}
        objects = [f"{store_url}/{key}" for key in self.objects.items]
        return values | {"objects": objects} | figures | {"counts": dict(self.counts)}


@dataclass(frozen=True)
class History:
    """Any number of processes may record at once, and be killed at any point. No stage ever waits for one."""

    backends: Backends
    instance: dg.DagsterInstance
    step: Step = field(default_factory=Step)
    recorded: dict[Layer, set[str]] = field(default_factory=lambda: defaultdict(set))
    """The partitions that this object has materialized."""

    def record(self, layers: Collection[Layer] = LAYERS) -> None:
        """Record the unreported batches, whoever made them."""
        unreported = self.backends.state.unreported
        for layer in layers:
            while report := unreported.open_report(layer):
                totals = defaultdict[str, _Total](_Total)
                for batch in unreported.batches(report):
                    totals[partition_of(batch)].add(batch)
                self._store(layer, totals, token=report.token)
                unreported.close(report)
                if report.is_last:
                    break

    @contextmanager
    def recording_behind(self) -> Iterator[Observer]:
        """Gives an observer that has the complete layers recorded while curating runs, which needs little Python."""

        def record_complete() -> None:
            with suppress(Exception):  # the run's last `record` tries again, and reports the error
                queued = {one.layer for one in self.backends.state.batches.backlog()}
                complete = takewhile(lambda layer: layer.upstream not in queued, _RECORDED_BEHIND)
                self.record([Layer.LANDING_RAW, *complete])

        def observe(batches: Sequence[Batch]) -> None:
            if batches and batches[0].layer is Layer.STAGING:
                thread.submit(record_complete)

        with ThreadPoolExecutor(1, "history") as thread:
            yield observe

    def record_idle(self, layer: Layer, partitions: Collection[str]) -> None:
        """Materialize partitions that had nothing to do. A tenant's names the batch that it already stands at."""
        if not partitions:
            return
        totals = {partition: _Total() for partition in partitions}
        if layer is not Layer.LANDING_RAW:
            for tenant_id, batch in self.backends.state.batches.latest(layer, partitions).items():
                totals[tenant_id].add(batch)
        self._store(layer, totals, token=None)

    def _store(self, layer: Layer, totals: Mapping[str, _Total], token: str | None) -> None:
        """Idle partitions have no report, and so no `token`."""
        backends, is_landing = self.backends, layer is Layer.LANDING_RAW
        store_url = (backends.landing if is_landing else backends.lake).url().rstrip("/")
        details = {} if is_landing else backends.state.tenants.details()
        partitions = sorted(totals if is_landing else totals.keys() & backends.state.tenants.all().keys())

        def event(partition: str) -> dg.EventLogEntry:
            own, total = details.get(partition, Details()), totals[partition]
            named = {label: text for label, text in (("store", own.name), ("region", own.region)) if text}
            metadata = named | total.metadata(store_url, is_idle=token is None)
            tags = {"dagster/data_version": max(total.batch_ids)} if total.batch_ids else None
            return self.step.materialized(
                dg.AssetMaterialization(layer.value, partition=partition, metadata=metadata, tags=tags)
            )

        if store_events(self.instance, map(event, partitions), once=token):
            self.recorded[layer].update(partitions)
        (add_hours if is_landing else add_partitions)(self.instance, partitions)


@contextmanager
def reporting_landing(settings: Settings) -> Iterator[None]:
    """Record what has landed every few seconds, and at the end. Intake goes on while Dagster's storage is down."""
    backends, closing = Backends(settings), threading.Event()

    def report() -> None:
        is_last = False
        while not is_last:
            is_last = closing.wait(REPORT_SECONDS)
            try:
                if backends.state.unreported.oldest(Layer.LANDING_RAW, 1):
                    with open_instance(settings) as instance:
                        History(backends, instance).record([Layer.LANDING_RAW])
            except Exception as error:
                log.warning("Dagster's history will show what has landed later: %s", describe(error))

    reporter = threading.Thread(target=report, name="landing-reporter")
    reporter.start()
    try:
        yield
    finally:
        closing.set()
        reporter.join()
