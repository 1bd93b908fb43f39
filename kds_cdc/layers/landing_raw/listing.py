"""What the landing store really holds, an hour at a time, beside what the state store knows of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from heapq import merge
from itertools import groupby
from posixpath import dirname
from tempfile import TemporaryFile

import msgspec
import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import Listed
from kds_cdc.backends.state.landing import Landed, hour_of
from kds_cdc.catalog import lake
from kds_cdc.catalog.batches import AFTER_ANY_ID
from kds_cdc.catalog.messages import Origin
from kds_cdc.layers.landing_raw import landing
from kds_cdc.support import lost_objects

_FOLDER_LENGTH = len("2026/01/01/00")


@dataclass(frozen=True)
class Hour:
    name: str
    """What its ids start with."""
    listed: dict[str, Listed]
    """Drafts too."""
    registered: list[Landed]

    @property
    def objects(self) -> list[str]:
        return [key for key in self.listed if key.endswith(lake.LANDING_SUFFIXES)]

    @property
    def unregistered(self) -> list[str]:
        """Objects that the state store has lost, or whose writer stopped before it registered or deleted them."""
        known = {one.key for one in self.registered}
        return [key for key in self.objects if key not in known]


def folder_of(landing_id: str) -> str:
    """Of its hour, with a slash."""
    return dirname(lake.landing_key(landing_id)) + "/"


def hours(backends: Backends, first: str = "", last: str = AFTER_ANY_ID) -> Iterator[Hour]:
    """Each hour that has an object or should have one, from that of the id `first` through that of `last`."""
    registry = backends.state.landing
    listed = backends.landing.walk_from("", folder_of(first) if first else "")
    by_folder = groupby(
        (one for one in listed if len(dirname(one.key)) == _FOLDER_LENGTH), lambda one: dirname(one.key)
    )
    found = (("{}{}{}T{}".format(*folder.split("/")), list(own)) for folder, own in by_folder if folder.count("/") == 3)
    expected = ((hour_of(rows[0].id), list[Listed]()) for rows in registry.hours(first) if rows)
    for name, parts in groupby(merge(found, expected, key=lambda pair: pair[0]), lambda pair: pair[0]):
        if name > last:
            return
        yield Hour(name, {one.key: one for _, own in parts for one in own}, registry.of_hour(name))


def ids_in(backends: Backends, keys: Sequence[str]) -> set[str]:
    """The landing ids that these objects hold. One that is gone or damaged holds none."""
    found = set[str]()
    for key in keys:
        for data in backends.landing.existing([key]).values():
            try:
                found.update(landing.decode([data]).select(pl.col("landing_id").unique()).collect().to_series())
            except pl.exceptions.PolarsError:
                continue
    return found


def adopt(backends: Backends, first: str, last: str) -> datetime | None:
    """Register the messages of unregistered objects, which makes them pending.

    Returns when the newest message of any missing object landed.
    """
    registry, missing_at = backends.state.landing, list[datetime]()
    with TemporaryFile() as later:
        for hour in hours(backends, first, last):
            missing_at += sorted(one.started_at for one in missing(backends, hour))[-1:]
            # A sweep can start on them at any moment, and must already know what was erased or discarded.
            for landed in _unknown(backends, hour):
                if landed.origin is Origin.CONTROL:
                    registry.register(landed, landed.origin)
                else:
                    later.write(msgspec.json.encode(landed) + b"\n")
        later.seek(0)
        for landed in (msgspec.json.decode(line, type=Landed) for line in later):
            registry.register(landed, landed.origin, landed.last_id)
    return max(missing_at, default=None)


def missing(backends: Backends, hour: Hour) -> list[Landed]:
    """Those whose object something else has deleted."""
    return lost_objects.in_landing(backends, [one for one in hour.registered if one.key not in hour.listed])


def _unknown(backends: Backends, hour: Hour) -> Iterator[Landed]:
    """An interrupted compaction leaves two copies of a message, of which only one may count."""
    if not hour.unregistered:
        return
    known = {one.id for one in hour.registered}
    known |= ids_in(backends, sorted({one.key for one in hour.registered if one.last_id != one.id}))
    for key in hour.unregistered:
        for data in backends.landing.existing([key]).values():
            batches = landing.decode([data]).drop("head", "tail").collect().partition_by("landing_id")
            for is_known, some in groupby(batches, lambda batch: batch["landing_id"][0] in known):
                parts = [] if is_known else [_described(batch, key, len(data)) for batch in some]
                yield from joined(parts, {key: len(data)})
            known.update(batch["landing_id"][0] for batch in batches)


def _described(messages: pl.DataFrame, key: str, size: int) -> Landed:
    batch = landing.describe(messages, key, size)
    return Landed(**vars(batch), last_id=batch.id, origin=Origin(messages["origin"][0]))


def joined(neighbours: Sequence[Landed], objects: dict[str, int]) -> list[Landed]:
    """As few rows as can stand for these, which follow each other in one object. Decisions and baselines stay apart."""

    def kind(one: Landed) -> str:
        return one.origin if one.origin in (Origin.QUEUE, Origin.FILE) else one.id

    return [Landed.joined(list(run), objects) for _, run in groupby(neighbours, kind)]
