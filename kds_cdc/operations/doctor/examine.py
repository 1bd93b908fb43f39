"""Runs every check of `kds-cdc doctor`, each with the advice to give if it raises an error."""

from collections.abc import Callable, Iterator

from kds_cdc.backends import Backends
from kds_cdc.backends.channels import channels
from kds_cdc.backends.queue.sqs import SqsQueue
from kds_cdc.errors import describe
from kds_cdc.operations.doctor import objects, queue, warehouse
from kds_cdc.operations.doctor.results import Result, Verdict, judge
from kds_cdc.support import iceberg


def examine(backends: Backends) -> Iterator[Result]:
    """A check that fails does not stop the rest."""
    bucket_fix = (
        "Check {}, and allow s3:ListBucket, GetObject, PutObject and DeleteObject there. Erasure also needs"
        " GetBucketVersioning, ListBucketVersions and DeleteObjectVersion."
    )
    checks: list[tuple[str, Callable[[Backends], Iterator[Result]], str]] = [
        (
            "queue",
            queue.check,
            "Check KDS_CDC_QUEUE_URL, and that the queue's policy admits this role (docs/vendor.md).",
        ),
        ("landing", objects.check_landing, bucket_fix.format("KDS_CDC_LANDING_URL")),
        ("lake", objects.check_lake, bucket_fix.format("KDS_CDC_LAKE_URL")),
        ("lake region", objects.check_region, "Check KDS_CDC_LAKE_URL, and allow s3:ListBucket there."),
        ("state", _check_state, "Check KDS_CDC_STATE_URL, the network path, and that its user may create tables."),
        (
            "warehouse",
            warehouse.check_round_trip,
            "Check KDS_CDC_WAREHOUSE_URL, and that its user has CREATEDB. On Redshift, its iam_role must be attached"
            " and have access to the lake (docs/production.md).",
        ),
        ("iceberg", _check_iceberg, "Check KDS_CDC_ICEBERG_CATALOG_URL, and the rights that docs/iceberg.md lists."),
        (
            "sweep",
            warehouse.check_sweep,
            "Fix the checks above first. Then see that the warehouse's user owns the pipeline's tables.",
        ),
        ("readers", warehouse.check_readers, "Fix the warehouse first."),
        ("database quota", warehouse.check_quota, "Fix the state store and the warehouse first."),
        ("alerts", _check_alerts, "Correct KDS_CDC_ALERT_URLS: a JSON list of Apprise URLs (docs/alerts.md)."),
    ]
    for name, check, fix in checks:
        try:
            yield from check(backends)
        except Exception as error:
            yield Result(name, Verdict.FAILED, describe(error).partition(" Run `kds-cdc doctor`")[0], fix)


def _check_state(backends: Backends) -> Iterator[Result]:
    # Opening the store applies its migrations, and fails if they cannot be applied.
    tenants = backends.state.tenants.all()
    yield Result("state", Verdict.OK, "Migrations are up to date")
    fix = "Run `kds-cdc tenants import FILE`. Until then every row waits."
    yield judge("tenants", f"{len(tenants)} registered", bool(tenants), Verdict.WARNING, fix)


def _check_iceberg(backends: Backends) -> Iterator[Result]:
    """This only reads the catalog. The sweep's export then creates the tables that it lacks."""
    if iceberg.is_on(backends):
        yield Result("iceberg", Verdict.OK, iceberg.check_catalog(backends))


def _check_alerts(backends: Backends) -> Iterator[Result]:
    """It sends nothing, since a test message would page someone."""
    found = channels(backends.settings)
    for channel in found:
        channel.open()
    # Data from SQS arrives while nobody is watching.
    if found or isinstance(backends.queue, SqsQueue):
        yield judge(
            "alerts",
            f"Apprise accepts {len(found)} URL(s). No message was sent" if found else "No URL is set",
            bool(found),
            Verdict.WARNING,
            "Set KDS_CDC_ALERT_URLS, so that someone hears of each finding and its remedy (docs/alerts.md).",
        )
