from collections import Counter

from sqlalchemy import select

from kds_cdc.backends import Backends
from kds_cdc.backends.state import tables
from kds_cdc.catalog.batches import Layer, unobserved
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.layers.landing_raw.landing import land
from kds_cdc.scheduling.sweep import sweep
from kds_cdc.settings import Settings
from kds_cdc_tests.truth import query

STORES = {"a": "north", "b": "south"}


def promote(backends, bodies):
    """Make the bodies a batch of their own, without the cost of the later layers."""
    land(backends, Messages(bodies, Origin.FILE, "test"))
    sweep(backends, unobserved, layers=[Layer.TENANT_RAW])


def staged(backends, table, column=None):
    """The rows that are not deleted, or one column of them, by key."""
    rows = query(backends, f"SELECT * FROM staging.kds_{table} WHERE NOT _deleted")
    assert len({row["_key"] for row in rows}) == len(rows)
    return {row["_key"]: row[column] if column else row for row in rows}


def held(backends):
    return backends.state.database.rows(select(tables.held).order_by(*tables.held.primary_key))


def causes(backends):
    return Counter((row.outcome, row.cause) for row in held(backends))


def outcomes(backends):
    """The counts that are not zero, once they are known to add up."""
    counts = backends.state.outcomes()
    assert counts.pop("landed") == sum(counts.values())
    return {name: count for name, count in counts.items() if count}


def reconfigured(**settings):
    """The same installation, as the next process sees it after its settings were changed."""
    return Backends(Settings(**settings))
