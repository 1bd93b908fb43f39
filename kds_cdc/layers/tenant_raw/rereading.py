"""What landing says of a message is only a cache of its bytes, which are read again when it may be out of date."""

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.catalog.catalog import Catalog
from kds_cdc.catalog.entities import NO_ENTITY
from kds_cdc.catalog.messages import Cause
from kds_cdc.debezium import events
from kds_cdc.layers.landing_raw import landing

_NEVER_READ = [Cause.CONTROL.value, Cause.TOO_LARGE.value]
_BY_THE_SETTINGS = [Cause.UNDECODABLE_VALUE.value, Cause.UNSAFE_SCHEMA.value]
"""A column type that has been declared since can make these readable."""


def is_due(catalog: Catalog) -> pl.Expr:
    """Over landing's columns and `discarded`."""
    cause = pl.col("cause").fill_null("")
    is_given_up = pl.col("discarded") & (cause != "")
    parsers = {name: entity.parser for name, entity in catalog.entities.items()}
    parser = pl.col("table").replace_strict(parsers, default=NO_ENTITY, return_dtype=pl.Int64)
    is_outdated = pl.col("parser").ne_missing(parser) | cause.is_in(_BY_THE_SETTINGS)
    return is_outdated & ~cause.is_in(_NEVER_READ) & ~is_given_up


def up_to_date(backends: Backends, messages: pl.DataFrame) -> pl.DataFrame:
    """The messages, which have their bodies, with what those say now. Their order changes."""
    if (due := messages.filter(is_due(backends.catalog))).is_empty():
        return messages
    parsed = events.parse(landing.reader(backends), events.bodies(due))
    return pl.concat([messages.filter(~is_due(backends.catalog)), due.with_columns(parsed.drop(events.BODY))])
