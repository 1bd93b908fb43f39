"""Checks that the warehouse keeps every type, runs the pipeline's SQL, and grants the rights that it needs."""

import io
from collections.abc import Iterator
from datetime import date, datetime
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import parquet
from kds_cdc.backends.warehouse import Table
from kds_cdc.backends.warehouse.postgres import Postgres
from kds_cdc.backends.warehouse.redshift import Redshift
from kds_cdc.catalog import column_types as types
from kds_cdc.catalog import lake as keys
from kds_cdc.catalog.batches import unobserved
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.layers.tenant_raw import adoption
from kds_cdc.operations.doctor.objects import scratch_prefix
from kds_cdc.operations.doctor.results import Result, Verdict, judge
from kds_cdc.scheduling.probe import NOBODY, Probe
from kds_cdc.scheduling.runner import STAGES
from kds_cdc.support import views

_SAMPLE = {
    "part": (types.IDENTIFIER, pa.array(["a"])),
    "words": (types.TEXT, pa.array(["it's \\ 担々麺 🍔"])),
    "flag": (types.BOOLEAN, pa.array([True])),
    "small": (types.INTEGER, pa.array([-7], pa.int32())),
    "large": (types.BIGINT, pa.array([2**53 + 1])),
    "ratio": (types.DOUBLE, pa.array([0.25])),
    "price": (types.decimal(10, 2), pa.array([Decimal("-12.34")], pa.decimal128(10, 2))),
    "fortune": (types.decimal(38, 4), pa.array([Decimal(f"{'9' * 34}.0001")], pa.decimal128(38, 4))),
    "long_ago": (types.DATE, pa.array([date(1000, 1, 1)])),
    "born_on": (types.DATE, pa.array([date(1950, 1, 31)])),
    "seen_at": (types.TIMESTAMP, pa.array([datetime(2026, 6, 12, 16, 0, 1, 123456)])),
}
"""One value of every type: a warehouse can misread a Parquet type without any error."""


def _expected_databases(backends: Backends) -> set[str]:
    """The tenants' databases or, before there are any tenants, the database that all will share."""
    template = backends.settings.database_template
    named = {tenant.database for tenant in backends.state.tenants.all().values()}
    return named or (set() if "{" in template else {Tenant.checked("any", "any", None, template).database})


def check_round_trip(backends: Backends) -> Iterator[Result]:
    lake, warehouse = backends.lake, backends.warehouse
    if (database := min(_expected_databases(backends), default=None)) is None:
        yield Result("warehouse", Verdict.WARNING, "No database to try yet", "Import the tenants, and check again.")
        return
    table = Table("kds_doctor", {name: type_ for name, (type_, _) in _SAMPLE.items()})
    sent = pa.record_batch({name: values for name, (_, values) in _SAMPLE.items()})
    [(_, _, file)] = parquet.encode_groups(pl.DataFrame(sent).to_arrow(), ["part"])  # as load files are written
    nobody = Tenant(NOBODY, NOBODY, database)
    with (
        warehouse.write(database) as session,
        scratch_prefix(lake, keys.load_prefix(nobody)) as source,
        scratch_prefix(lake, f"{keys.EXPORT_PREFIX}{nobody.path}/") as target,
    ):
        lake.put({f"{source}in.parquet": file})
        with session.transaction():
            session.create_table(table)
            session.copy(table, lake, {f"{source}in.parquet": len(file)})
        loaded = session.rows(f"SELECT * FROM {table.name}")
        written = session.unload(f"SELECT * FROM {table.name}", lake, target, ["part", "born_on"])
        session.execute(f"DROP TABLE {table.name}")
        files = lake.get([key for key in written if key.startswith(f"{target}part=a/born_on=1950-01-31/")])
    unloaded = [row for data in files for row in pq.ParquetFile(io.BytesIO(data)).read().to_pylist()]
    rows = [dict(zip(_SAMPLE, row, strict=True)) for row in loaded] + unloaded
    changed = [name for name, value in sent.to_pylist()[0].items() if [row.get(name) for row in rows] != [value] * 2]
    outcome = f"changed {', '.join(changed)}" if changed else "kept every type"
    yield judge(
        "warehouse",
        f"Loading and unloading in database {database} {outcome}",
        not changed,
        Verdict.FAILED,
        "Load no data yet: this warehouse reads or writes Parquet differently than expected. Report these columns.",
    )


def check_sweep(backends: Backends) -> Iterator[Result]:
    """Each layer runs for no tenant, so the warehouse plans and runs its statements, and they change no row."""
    state = backends.state
    if (database := min(_expected_databases(backends), default=None)) is None:
        return
    # Applying changed table declarations can delete rows, which a check must not do.
    if state.declarations.digest() != backends.catalog.digest and state.columns.all():
        detail = "Not tried: no run has taken up the tables of these settings yet"
        yield Result("sweep", Verdict.WARNING, detail, "Check again after the next sweep, or `kds-cdc run`.")
        return
    adoption.ensure(backends, unobserved)
    with state.leases.hold([], backends.settings.lease_seconds, wait=False) as lease:
        for layer, stage in STAGES.items():
            Probe(backends, lease, layer, stage).run(Tenant(NOBODY, NOBODY, database))
    with backends.warehouse.read(database, NOBODY) as session:
        for view in views.wanted(backends, session.tables()):
            if not view.name.startswith(views.MARK_PREFIX):
                session.rows(f"SELECT * FROM {view.name}")
    yield Result("sweep", Verdict.OK, f"Ran each layer and view in database {database}, on no rows")


def check_readers(backends: Backends) -> Iterator[Result]:
    if (
        not isinstance(backends.warehouse, Postgres)
        or (database := min(_expected_databases(backends), default=None)) is None
    ):
        return
    with backends.warehouse.write(database) as session:
        [(may_end,)] = session.rows("SELECT pg_has_role('pg_signal_backend', 'usage')")
    yield judge(
        "readers",
        f"The pipeline {'may' if may_end else 'may not'} end a connection that holds up a migration or an erasure",
        may_end,
        Verdict.WARNING,
        "GRANT pg_signal_backend to the warehouse's user (docs/warehouses.md).",
    )


def check_quota(backends: Backends) -> Iterator[Result]:
    if not isinstance(warehouse := backends.warehouse, Redshift):
        return
    needed, quota = len(warehouse.databases() | _expected_databases(backends)), warehouse.address.database_quota
    yield judge(
        "database quota",
        f"{needed} of {quota} databases, once every tenant has data",
        needed <= 0.8 * quota,
        Verdict.WARNING if needed <= quota else Verdict.FAILED,
        "Let tenants share databases, through the mapping's database column or KDS_CDC_DATABASE_TEMPLATE.",
    )
