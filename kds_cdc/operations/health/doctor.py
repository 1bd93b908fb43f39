"""Checks an installation by using each back end as the pipeline will. It receives no message, and leaves no object."""

import io
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import StrEnum
from functools import partial

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from kds_cdc.backends import Backends, aws
from kds_cdc.backends.objects import ObjectStore, Swap, parquet
from kds_cdc.backends.objects.s3 import S3Store
from kds_cdc.backends.warehouse import Table
from kds_cdc.backends.warehouse.redshift import Redshift
from kds_cdc.catalog import column_types as types
from kds_cdc.catalog.batches import new_batch_id
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import ConflictError, KdsError, describe

DAY = 86_400
MIN_RECEIVES = 100
"""Each interrupted receive counts against a good message, so a low limit moves good messages aside."""

_SAMPLE = {
    "part": (types.IDENTIFIER, pa.array(["a"])),
    "words": (types.TEXT, pa.array(["it's \\ 担々麺 🍔"])),
    "flag": (types.BOOLEAN, pa.array([True])),
    "small": (types.INTEGER, pa.array([-7], pa.int32())),
    "large": (types.BIGINT, pa.array([2**53 + 1])),
    "ratio": (types.DOUBLE, pa.array([0.25])),
    "price": (types.decimal(10, 2), pa.array([Decimal("-12.34")], pa.decimal128(10, 2))),
    "born_on": (types.DATE, pa.array([date(1950, 1, 31)])),
    "seen_at": (types.TIMESTAMP, pa.array([datetime(2026, 6, 12, 16, 0, 1, 123456)])),
}
"""One value of every type: a warehouse can misread a Parquet type without any error."""


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Finding:
    check: str
    verdict: Verdict
    detail: str
    fix: str | None = None


def examine(backends: Backends) -> Iterator[Finding]:
    """Run every check. One that fails does not stop the rest."""
    bucket_fix = "Check {}, and allow s3:ListBucket, GetObject, PutObject and DeleteObject there."
    checks: list[tuple[str, Callable[[Backends], Iterator[Finding]], str]] = [
        ("queue", _queue, "Check KDS_CDC_QUEUE_URL, and that the queue's policy admits this role (docs/vendor.md)."),
        ("landing", partial(_store, "landing"), bucket_fix.format("KDS_CDC_LANDING_URL")),
        ("lake", partial(_store, "lake"), bucket_fix.format("KDS_CDC_LAKE_URL")),
        ("lake region", _region, "Check KDS_CDC_LAKE_URL, and allow s3:ListBucket there."),
        ("state", _state, "Check KDS_CDC_STATE_URL, the network path, and that its user may create tables."),
        (
            "warehouse",
            _round_trip,
            "Check KDS_CDC_WAREHOUSE_URL. On Redshift, its user needs CREATEDB, and its iam_role must be attached"
            " and have access to the lake (docs/production.md).",
        ),
        ("database quota", _quota, "Fix the state store and the warehouse first."),
    ]
    for name, check, fix in checks:
        try:
            yield from check(backends)
        except Exception as error:
            yield Finding(name, Verdict.FAILED, describe(error).partition(" Run `kds-cdc doctor`")[0], fix)


def _judge(check: str, detail: str, is_sound: bool, otherwise: Verdict, fix: str) -> Finding:
    return Finding(check, Verdict.OK, detail) if is_sound else Finding(check, otherwise, detail, fix)


def _queue(backends: Backends) -> Iterator[Finding]:
    facts = backends.queue.facts()
    yield Finding("queue", Verdict.OK, f"{facts.visible} waiting at {backends.queue.url}")
    if facts.retention_seconds is None:
        return
    yield _judge(
        "queue type",
        "FIFO" if facts.fifo else "standard",
        bool(facts.fifo),
        Verdict.WARNING,
        "Ask for a FIFO queue. This one works, but more rows will wait for parents that arrive late.",
    )
    yield _judge(
        "queue retention",
        f"{facts.retention_seconds / DAY:.3g} days",
        facts.retention_seconds >= 14 * DAY,
        Verdict.WARNING if facts.retention_seconds >= 4 * DAY else Verdict.FAILED,
        f"Ask for MessageRetentionPeriod={14 * DAY}. An outage that outlasts it loses messages.",
    )
    yield _judge(
        "queue redrive",
        f"to {facts.dead_letter_arn} after {facts.max_receives} receives" if facts.max_receives else "none",
        facts.max_receives is None or facts.max_receives >= MIN_RECEIVES,
        Verdict.FAILED,
        f"Ask for maxReceiveCount of {MIN_RECEIVES} or more, or no redrive policy. Bad messages are quarantined here.",
    )
    if not backends.landing.is_remote:
        detail = "Messages leave SQS for a folder on this machine"
        yield Finding("durability", Verdict.WARNING, detail, "Set KDS_CDC_LANDING_URL to an s3:// URL.")


@contextmanager
def _scratch(store: ObjectStore) -> Iterator[str]:
    prefix = f"doctor/{new_batch_id()}/"
    try:
        yield prefix
    finally:
        with suppress(KdsError):
            store.delete([found.key for found in store.walk([prefix])])


def _store(name: str, backends: Backends) -> Iterator[Finding]:
    store: ObjectStore = getattr(backends, name)
    with _scratch(store) as prefix:
        key = f"{prefix}probe"
        store.put({key: b"first"})
        with suppress(ConflictError):
            store.put({key: b"second"})
        is_immutable = store.get([key]) == [b"first"]
        store.swap([Swap(key, b"third", store.versions([key])[0])])
        is_listed = [found.key for found in store.walk([prefix])] == [key]
        store.delete([key])
    yield _judge(
        name,
        f"Wrote, read, listed and deleted an object in {store.url()}",
        is_immutable and is_listed,
        Verdict.FAILED,
        "Use a store that honours conditional writes and lists new objects at once, as S3 does. This one did not.",
    )


def _region(backends: Backends) -> Iterator[Finding]:
    lake, warehouse = backends.lake, backends.warehouse
    if not (isinstance(lake, S3Store) and isinstance(warehouse, Redshift)):
        return
    with aws.reporting(lake.url()):
        region = lake.client.head_bucket(Bucket=lake.bucket)["BucketRegion"]
    wanted = warehouse.address.region
    yield _judge(
        "lake region",
        f"The lake is in {region}, and Redshift in {wanted or 'a region that its URL does not give'}",
        region == wanted,
        Verdict.FAILED if wanted else Verdict.WARNING,
        "Keep the lake in Redshift's region: COPY reads Parquet from no other."
        + ("" if wanted else " Add region= to KDS_CDC_WAREHOUSE_URL to have this checked."),
    )


def _state(backends: Backends) -> Iterator[Finding]:
    # Opening the store applies its migrations, and fails if they cannot be applied.
    tenants = backends.state.tenants.all()
    yield Finding("state", Verdict.OK, "Migrations are up to date")
    fix = "Run `kds-cdc tenants import FILE`. Until then every row waits."
    yield _judge("tenants", f"{len(tenants)} registered", bool(tenants), Verdict.WARNING, fix)


def _databases(backends: Backends) -> set[str]:
    """Those of the tenants or, before there are any, the one that all will share."""
    template = backends.settings.database_template
    named = {tenant.database for tenant in backends.state.tenants.all().values()}
    return named or (set() if "{" in template else {Tenant.checked("any", "any", None, template).database})


def _round_trip(backends: Backends) -> Iterator[Finding]:
    lake, warehouse = backends.lake, backends.warehouse
    if (database := min(_databases(backends), default=None)) is None:
        yield Finding("warehouse", Verdict.WARNING, "No database to try yet", "Import the tenants, and check again.")
        return
    table = Table("kds_doctor", {name: type_ for name, (type_, _) in _SAMPLE.items()})
    sent = pa.record_batch({name: values for name, (_, values) in _SAMPLE.items()})
    [(_, _, file)] = parquet.encode_groups(pl.DataFrame(sent).to_arrow(), ["part"])  # as load files are written
    with warehouse.write(database) as session, _scratch(lake) as prefix:
        lake.put({f"{prefix}in.parquet": file})
        with session.transaction():
            session.create_table(table)
            session.copy(table, lake, {f"{prefix}in.parquet": len(file)})
        loaded = session.rows(f"SELECT * FROM {table.name}")
        session.unload(f"SELECT * FROM {table.name}", lake, f"{prefix}out/", ["part", "born_on"])
        session.execute(f"DROP TABLE {table.name}")
        files = lake.get([found.key for found in lake.walk([f"{prefix}out/part=a/born_on=1950-01-31/"])])
    unloaded = [row for data in files for row in pq.ParquetFile(io.BytesIO(data)).read().to_pylist()]
    rows = [dict(zip(_SAMPLE, row, strict=True)) for row in loaded] + unloaded
    changed = [name for name, value in sent.to_pylist()[0].items() if [row.get(name) for row in rows] != [value] * 2]
    yield _judge(
        "warehouse",
        f"COPY and UNLOAD in database {database} {'changed ' + ', '.join(changed) if changed else 'kept every type'}",
        not changed,
        Verdict.FAILED,
        "Load no data yet: this warehouse reads or writes Parquet differently than expected. Report these columns.",
    )


def _quota(backends: Backends) -> Iterator[Finding]:
    if not isinstance(warehouse := backends.warehouse, Redshift):
        return
    needed, quota = len(warehouse.databases() | _databases(backends)), warehouse.address.database_quota
    yield _judge(
        "database quota",
        f"{needed} of {quota} databases, once every tenant has data",
        needed <= 0.8 * quota,
        Verdict.WARNING if needed <= quota else Verdict.FAILED,
        "Let tenants share databases, through the mapping's database column or KDS_CDC_DATABASE_TEMPLATE.",
    )
