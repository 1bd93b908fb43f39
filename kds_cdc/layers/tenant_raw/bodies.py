"""A pass decides without the bodies, which are most of the bytes. They stay compressed until they are needed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from kds_cdc.backends.objects import runs
from kds_cdc.errors import MissingObjectError
from kds_cdc.layers.landing_raw import landing
from kds_cdc.layers.landing_raw.landing import MESSAGE

BODY_TEXT = ("head", "tail")


@dataclass(frozen=True)
class UnreadBodies:
    scan: pl.LazyFrame
    cap: int

    def of(self, messages: pl.DataFrame, together: Sequence[str] = MESSAGE) -> Iterator[pl.DataFrame]:
        """The messages in their order, a share at a time, with a `head` and a `tail` where they have a `size`.

        A share has about `cap` bytes, but never parts neighbours that agree on the columns `together`.
        """
        before = pl.col("size").fill_null(0).cum_sum().shift(fill_value=0)
        shares = messages.select(pl.when(runs.starts(together)).then(before // self.cap).forward_fill().rle())
        start = 0
        for length in shares.to_series().struct["len"]:
            share, start = messages[start : start + length], start + length
            yield share.hstack(self._read(share))

    def _read(self, messages: pl.DataFrame) -> pl.DataFrame:
        read = self.scan.filter(landing.is_among(messages.drop_nulls("size"))).select(*MESSAGE, *BODY_TEXT).collect()
        wanted = messages.select("landing_id", pl.when(pl.col("size").is_not_null()).then("landing_offset"))
        indexes = read.select(MESSAGE).with_row_index().unique(MESSAGE)
        found = wanted.join(indexes, on=MESSAGE, how="left", maintain_order="left")["index"]
        if found.null_count() > messages["size"].null_count():
            raise MissingObjectError("A landing object lacks a message that the state store says it has.")
        # Gathering from several chunks would copy the bodies.
        return read.select(BODY_TEXT).rechunk().select(pl.all().gather(found))
