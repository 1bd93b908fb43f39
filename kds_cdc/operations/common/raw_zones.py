"""Reading landing and tenant RAW object by object, and replacing an object with a reduced copy.

This is the one exception to their being append-only. The copy is read back and checked, and then takes the object's key
in one conditional write. So a reader or a rebuild finds either the original or the copy.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field

import polars as pl
import pyarrow as pa
import zstandard

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import Listed, ObjectStore, Swap, arrow, parquet
from kds_cdc.backends.state.leases import Lease
from kds_cdc.catalog import lake
from kds_cdc.errors import KdsError
from kds_cdc.layers.landing_raw import landing
from kds_cdc.layers.landing_raw.listing import Hour
from kds_cdc.layers.tenant_raw import raw_format, rereading
from kds_cdc.support.batching import within

RAW_SUFFIX = ".arrows.zst"
_PIECE_BYTES = 2 << 20
"""How much is read at a time, as stored. In memory it takes about twelve times as much."""
_OBJECT_BYTES = 2_000
"""A smaller object counts as this much, which limits the number of objects in a piece."""
_ADDED_COLUMNS = ("object", "n")


@dataclass
class Zone:
    """Landing, or tenant RAW."""

    store: ObjectStore
    decode: Callable[[bytes], pl.DataFrame]
    encode: Callable[[pl.DataFrame], bytes]
    damaged: list[str] = field(default_factory=list)
    """The keys of objects that could not be read."""

    @classmethod
    def landing(cls, backends: Backends) -> Zone:
        return cls(backends.landing, lambda data: landing.decode([data]).collect(), parquet.encode)

    @classmethod
    def tenant_raw(cls, backends: Backends) -> Zone:
        return cls(backends.lake, lambda data: raw_format.decode([data]), arrow.encode)

    def pieces(self, sizes: Iterable[tuple[str, int]]) -> Iterator[pl.DataFrame]:
        """The rows of a few objects at a time, each with its `object` key and row number `n`. Skips missing objects."""
        for some in within(sizes, _PIECE_BYTES, lambda pair: max(pair[1], _OBJECT_BYTES)):
            frames = []
            for key, data in self.store.existing([key for key, _ in some]).items():
                try:
                    frames.append(self.decode(data).with_columns(object=pl.lit(key)))
                except pl.exceptions.PolarsError, pa.ArrowException, zstandard.ZstdError:
                    self.damaged.append(key)
            if frames:
                yield pl.concat(frames, how="diagonal", rechunk=True).with_row_index("n")

    def replace(
        self, lease: Lease, piece: pl.DataFrame, changed: pl.DataFrame, dropped: pl.DataFrame
    ) -> dict[str, int]:
        """Rewrite each object of the piece that has `changed` or `dropped` rows. Returns their new sizes."""
        reduced = {}
        for key in pl.concat([changed["object"], dropped["object"]]).unique().sort():
            untouched = piece.filter(~pl.col("n").is_in(pl.concat([changed["n"], dropped["n"]]).implode()), object=key)
            rows = (
                pl.concat([untouched, changed.filter(object=key).select(piece.columns)]).sort("n").drop(_ADDED_COLUMNS)
            )
            reduced[key] = self.encode(rows)
            if not self.decode(reduced[key]).select(rows.columns).equals(rows):
                raise KdsError(f"The reduced copy of {self.store.url(key)} does not read back, so the object stays.")
        if reduced:
            # If this worker stalls after the check, the lease's next holder changes the versions and the swap fails.
            versions = self.store.versions(list(reduced))
            lease.check()
            self.store.swap([Swap(key, reduced[key], one) for key, one in zip(reduced, versions, strict=True) if one])
        return {key: len(data) for key, data in reduced.items()}


def sizes_of(listed: Iterable[Listed]) -> Iterator[tuple[str, int]]:
    """The key and size of each listed object that holds messages."""
    return ((one.key, one.size) for one in listed if one.key.endswith((*lake.LANDING_SUFFIXES, RAW_SUFFIX)))


def as_read_now(backends: Backends, piece: pl.DataFrame) -> pl.DataFrame:
    """A piece of landing, parsed again wherever the table declarations have changed since it landed."""
    discarded = landing.ids(backends.state.decisions.discarded(piece["landing_id"].unique().to_list()))
    marked = piece.with_columns(discarded=landing.is_among(discarded).fill_null(False))
    return rereading.up_to_date(backends, marked).drop("discarded").sort("n")


def note_sizes(backends: Backends, hour: Hour, sizes: Mapping[str, int]) -> None:
    """Record the new sizes of rewritten landing objects in the state store."""
    for key, size in sizes.items():
        backends.state.landing.resize([one for one in hour.registered if one.key == key], size)
