"""A pass decides without the bodies, which are most of the bytes. They stay compressed until they are needed."""

import polars as pl

from kds_cdc.errors import MissingObjectError
from kds_cdc.layers.landing_raw import landing
from kds_cdc.layers.landing_raw.landing import MESSAGE

BODY_TEXT = ("head", "tail")


def with_bodies(messages: pl.DataFrame, landed: pl.LazyFrame) -> pl.DataFrame:
    """The messages in their order, with a `head` and a `tail` from `landed` where they have a `size`."""
    if not messages["size"].count():
        return messages.with_columns(pl.lit(None, landing.SCHEMA[name]).alias(name) for name in BODY_TEXT)
    read = landed.filter(landing.is_among(messages.drop_nulls("size"))).select(*MESSAGE, *BODY_TEXT).collect()
    wanted = messages.select("landing_id", pl.when(pl.col("size").is_not_null()).then("landing_offset"))
    indexes = read.select(MESSAGE).with_row_index().unique(MESSAGE)
    found = wanted.join(indexes, on=MESSAGE, how="left", maintain_order="left")["index"]
    if found.null_count() > messages["size"].null_count():
        raise MissingObjectError("A landing object lacks a message that the state store says it has.")
    # Gathering from several chunks would copy the bodies.
    return messages.hstack(read.select(BODY_TEXT).rechunk().select(pl.all().gather(found)))
