"""Turns batches into materializations: one for each layer and partition, however many batches it had."""

import logging
import re
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import dagster as dg

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import LAYERS, Batch, Layer, Observer
from kds_cdc.catalog.tenants import Details
from kds_cdc.errors import describe
from kds_cdc.orchestration.instance import open_instance
from kds_cdc.orchestration.internals import Step, store_events
from kds_cdc.orchestration.partitions import partition_of
from kds_cdc.settings import Settings

# Dagster keeps every event, so lists are cut. The state store has them whole.
MAX_BATCH_IDS = 200
MAX_OBJECTS = 20

REPORT_SECONDS = 5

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
    """The sum of a partition's batches, in bounded memory."""

    batch_ids: _Listing = field(default_factory=lambda: _Listing(MAX_BATCH_IDS))
    upstream_ids: _Listing = field(default_factory=lambda: _Listing(MAX_BATCH_IDS))
    objects: _Listing = field(default_factory=lambda: _Listing(MAX_OBJECTS))
    counts: Counter[str] = field(default_factory=Counter)
    batches: int = 0
    rows: int = 0
    newest_id: str = ""
    positions: list[str] = field(default_factory=list)
    lag_seconds: float = 0.0
    is_idle: bool = False

    def add(self, batch: Batch) -> None:
        self.batch_ids.add([batch.id])
        self.upstream_ids.add(batch.upstream_ids)
        self.objects.add(batch.objects)
        self.counts.update(batch.counts)
        self.batches += 1
        self.rows += batch.rows
        self.newest_id = max(self.newest_id, batch.id)
        ends = sorted(filter(None, (*self.positions, batch.first_position, batch.last_position)), key=_coordinates)
        self.positions = ends[:1] + ends[-1:]
        if batch.finished_at:
            self.lag_seconds = max(self.lag_seconds, (batch.finished_at - batch.landed_at).total_seconds())

    def metadata(self, store_url: str) -> dict[str, Any]:
        lists = {"batch_ids": self.batch_ids, "upstream_batch_ids": self.upstream_ids, "objects": self.objects}
        values: dict[str, Any] = {name: list(listing.items) for name, listing in lists.items()}
        values["objects"] = [f"{store_url}/{key}" for key in self.objects.items]
        if cut := [name for name, listing in lists.items() if listing.is_cut]:
            values["shortened"] = ", ".join(cut)
        if self.positions:
            values["first_position"], values["last_position"] = self.positions
        if self.is_idle:
            return values | {"rows": 0, "batches": 0, "idle": True}
        figures = {"rows": self.rows, "batches": self.batches, "lag_seconds": round(self.lag_seconds, 3)}
        return values | figures | {"counts": dict(self.counts)}


class Lineage:
    """Collects batches in memory, so that the data never waits for Dagster."""

    def __init__(self, backends: Backends) -> None:
        self._backends = backends
        self._lock = threading.Lock()
        self._totals: dict[Layer, dict[str, _Total]] = {layer: {} for layer in LAYERS}

    def observe(self, batches: Sequence[Batch]) -> None:
        with self._lock:
            for batch in batches:
                totals, partition = self._totals[batch.layer], partition_of(batch)
                if partition not in totals:
                    totals[partition] = _Total()
                totals[partition].add(batch)

    def cover(self, layer: Layer, partitions: Iterable[str]) -> None:
        """Include partitions that had nothing to do. A tenant's then names the batch that it already stands at."""
        idle = [partition for partition in partitions if partition not in self._totals[layer]]
        latest = self._backends.state.batches.latest(layer, idle) if idle and layer is not Layer.LANDING_RAW else {}
        for partition in idle:
            total = self._totals[layer][partition] = _Total(is_idle=True)
            if partition in latest:
                total.add(latest[partition])

    def record(self, instance: dg.DagsterInstance, step: Step) -> None:
        """Store what has been observed since the last call."""
        with self._lock:
            taken, self._totals = self._totals, {layer: {} for layer in LAYERS}
        for layer, totals in taken.items():
            if totals:
                store_events(instance, map(step.materialized, self._materializations(layer, totals)))

    def _materializations(self, layer: Layer, totals: dict[str, _Total]) -> Iterator[dg.AssetMaterialization]:
        store = self._backends.landing if layer is Layer.LANDING_RAW else self._backends.lake
        asset, store_url = dg.AssetKey(layer.value), store.url().rstrip("/")
        details = {} if layer is Layer.LANDING_RAW else self._backends.state.tenants.details()
        for partition, total in sorted(totals.items()):
            own = details.get(partition, Details())
            named = {label: text for label, text in (("store", own.name), ("region", own.region)) if text}
            tags = {"dagster/data_version": total.newest_id} if total.newest_id else None
            yield dg.AssetMaterialization(
                asset, partition=partition, metadata=named | total.metadata(store_url), tags=tags
            )


@contextmanager
def landing_reporter(settings: Settings) -> Iterator[Observer]:
    """An observer whose batches reach Dagster every few seconds. Intake goes on while Dagster's storage is down."""
    lineage, closing, fresh = Lineage(Backends(settings)), threading.Event(), threading.Event()

    def observe(batches: Sequence[Batch]) -> None:
        lineage.observe(batches)
        fresh.set()

    def report() -> None:
        is_last = False
        while not is_last:
            is_last = closing.wait(REPORT_SECONDS)
            if fresh.is_set():
                fresh.clear()
                try:
                    with open_instance(settings) as instance:
                        lineage.record(instance, Step())
                except Exception as error:
                    log.warning("Messages landed, but Dagster's history may not show them: %s", describe(error))

    reporter = threading.Thread(target=report, name="landing-reporter")
    reporter.start()
    try:
        yield observe
    finally:
        closing.set()
        reporter.join()
