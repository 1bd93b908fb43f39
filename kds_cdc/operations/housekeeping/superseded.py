"""Which old messages retention may drop: those that no rebuild needs for the same staging rows."""

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.catalog.messages import Cause
from kds_cdc.debezium import order
from kds_cdc.debezium.events import DELETE, IDENTITY
from kds_cdc.layers.landing_raw import landing
from kds_cdc.layers.tenant_raw import outcomes, source_databases
from kds_cdc.layers.tenant_raw.contests import ROW, message_name
from kds_cdc.layers.tenant_raw.raw_format import IS_RETRACTION

_WITHOUT_DATA = [Cause.HEARTBEAT.value, Cause.TRANSACTION_MARKER.value, Cause.TOMBSTONE.value]
_LINKS = ("own_store", "parent", "bump")


def in_landing(backends: Backends, piece: pl.DataFrame) -> pl.DataFrame:
    """The droppable messages of a piece, with their `store`. Decisions, TRUNCATEs and held messages always stay."""
    piece = piece.drop("head", "tail")
    sources = source_databases.of(backends, landing.SCHEMA.to_frame().with_columns(discarded=False))
    sound = source_databases.reject_others(piece, sources).filter(pl.col("cause").is_null())
    # A version that names another store, parent or bump than the latest one stays. Routing a bump can need it, and an
    # erasure finds the row's former tenants by it.
    older = _older_versions(backends, sound).filter(
        pl.col(name).is_null() | (pl.col(name) == pl.col(f"latest_{name}")) for name in _LINKS
    )
    empty = piece.filter(pl.col("cause").is_in(_WITHOUT_DATA))
    found = pl.concat([older.select(*piece.columns, "store"), empty], how="diagonal")
    return outcomes.without_held(backends.state, found)


def in_tenant_raw(backends: Backends, piece: pl.DataFrame) -> pl.DataFrame:
    return _older_versions(backends, piece.drop("head", "tail").filter(~IS_RETRACTION))


def _older_versions(backends: Backends, messages: pl.DataFrame) -> pl.DataFrame:
    """The messages that are not their row's latest version. A row with conflicting evidence on its order keeps all."""
    state, found = backends.state, []
    for entity in backends.catalog.entities.values():
        own = order.with_place(messages.filter(table=entity.name).drop_nulls("key"))
        latest = state.index.latest(entity.name, "key", own["key"].unique()).filter(~pl.col("contested"))
        # The first message with each schema stays: its defaults are what a new column holds in earlier rows.
        schemas = state.columns.source_schemas(entity) if own.height else []
        firsts = [one.place for one in schemas[1:]] if any(one.defaults for one in schemas) else []
        others = own.join(latest, on=IDENTITY, how="anti", nulls_equal=True).filter(~pl.col("place").is_in(firsts))
        of_latest = latest.select(*ROW, "store", "older", pl.col("op", *_LINKS).name.prefix("latest_"))
        found.append(others.join(of_latest, on=ROW))
    # The version before a delete stays, or a rebuild would take the row for one of which only the delete was seen.
    last_older = pl.col("older").str.split(" ").list.last()
    is_before_delete = (pl.col("latest_op") == DELETE) & (last_older == message_name()).fill_null(True)
    return pl.concat(found).filter(~is_before_delete)
