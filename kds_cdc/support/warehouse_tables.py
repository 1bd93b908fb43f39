"""The pipeline's own tables in each warehouse database, and the fence that keeps a stalled worker from writing."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager

from kds_cdc.backends import Backends
from kds_cdc.backends.state.leases import Lease
from kds_cdc.backends.warehouse import Session, Table
from kds_cdc.catalog.batches import Layer
from kds_cdc.catalog.catalog import Catalog
from kds_cdc.catalog.column_types import BIGINT, DATE, IDENTIFIER, TIMESTAMP, Columns
from kds_cdc.catalog.curated_tables import DAYS_COLUMNS, DAYS_NAME, TENANTS_COLUMNS, TENANTS_NAME
from kds_cdc.catalog.staging_columns import METADATA, VERSION_METADATA, types_of
from kds_cdc.errors import ConflictError, MissingObjectError
from kds_cdc.support.batching import Job

_ROW = {"tenant_id": IDENTIFIER, "entity": IDENTIFIER, "row_key": IDENTIFIER}

CHANGED_ROWS = Table("kds_meta.changed_rows", _ROW, ("tenant_id",), "row_key")
"""Staged, and not yet curated. It is written in the same transaction as staging, so no crash can lose a change."""
CHANGED_DAYS = Table("kds_meta.changed_days", {"tenant_id": IDENTIFIER, "entity": IDENTIFIER, "dt": DATE})
"""Curated, and not yet exported."""
RETRACTIONS = Table("kds_meta.retractions", _ROW | {"revision": BIGINT}, ("tenant_id",), "row_key", ("(row_key)",))
"""Rows that have left a tenant, so that replaying an old load file cannot bring one back."""
_SIGNS = {"made_at": TIMESTAMP, "place": BIGINT, "sent_ns": BIGINT}
TRUNCATIONS = Table(
    "kds_meta.truncations",
    {"entity": IDENTIFIER, **_SIGNS, **{f"previous_{name}": type_ for name, type_ in _SIGNS.items()}},
)
"""Each TRUNCATE with the one before it. It ends the versions that were made between the two."""
FENCES = Table("kds_meta.fences", {"tenant_id": IDENTIFIER, "token": BIGINT})
FORMAT = Table("kds_meta.format", {"version": BIGINT})
CREATED = Table("kds_meta.created_tables", {"name": IDENTIFIER, "recipe": BIGINT})
"""The tenants' tables and the views that have been created, which tells a new one from one that was dropped."""
TENANTS = Table(f"curated.{TENANTS_NAME}", types_of(TENANTS_COLUMNS))
"""Each tenant's details, as its curated rows were last built with them."""
DAY_REVISIONS = Table(f"curated.{DAYS_NAME}", types_of(DAYS_COLUMNS), ("tenant_id", "dt"), indexes=("(tenant_id, dt)",))
LAST_REVISION = Table("kds_meta.last_revision", {"revision": BIGINT})

BOOKKEEPING = (CHANGED_ROWS, CHANGED_DAYS, RETRACTIONS, TENANTS, DAY_REVISIONS)

Existing = dict[str, Columns]
"""The columns of each table and view that a database has."""


def data_tables(catalog: Catalog) -> list[str]:
    """Those that hold the tenants' rows."""
    staged = [table for entity in catalog.entities.values() for table in entity.staged_tables]
    return [*staged, *(table.table for table in catalog.curated.values())]


def source_columns(columns: Columns) -> Columns:
    """Of a staging or versions table."""
    return {name: type_ for name, type_ in columns.items() if name not in METADATA and name not in VERSION_METADATA}


@contextmanager
def fenced(
    session: Session,
    lease: Lease,
    tenant_ids: Collection[str],
    on_newcomers: Callable[[set[str]], None] = lambda tenant_ids: None,
) -> Iterator[None]:
    """A transaction that fails if a later holder of any of these tenants' leases has written to the database."""
    ours = f"tenant_id IN ({session.literals(tenant_ids)})"
    with session.transaction():
        tokens = dict(map(tuple, session.rows(f"SELECT tenant_id, token FROM {FENCES.name} WHERE {ours}")))
        if any(token > lease.token for token in tokens.values()):
            raise ConflictError("This worker was silent for too long, and another has taken its tenants over.")
        if any(tokens.get(tenant_id) != lease.token for tenant_id in tenant_ids):
            lease.check()  # a tenant that has moved to another database has left no token here
            on_newcomers(set(tenant_ids) - tokens.keys())
            values = ", ".join(f"({session.literal(tenant_id)}, {lease.token})" for tenant_id in tenant_ids)
            session.execute(f"DELETE FROM {FENCES.name} WHERE {ours}")
            session.execute(f"INSERT INTO {FENCES.name} VALUES {values}")
        yield


@contextmanager
def fenced_job(backends: Backends, session: Session, job: Job) -> Iterator[None]:
    """The fence also shows that the database has lost a tenant. Going on would export its newest rows as whole days."""

    def refuse_lost(newcomers: set[str]) -> None:
        if newcomers and backends.state.checkpoints.positions(Layer.STAGING, newcomers):
            raise MissingObjectError(
                f"Database {job.database} no longer has this tenant's rows. Use `kds-cdc replay --from tenant_raw`."
            )

    with fenced(session, job.lease, job.tenants, refuse_lost):
        backends.state.declarations.require(backends.catalog.digest)
        yield
