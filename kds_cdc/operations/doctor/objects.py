"""Checks landing and the lake, by writing and deleting scratch objects."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

from kds_cdc.backends import Backends, aws
from kds_cdc.backends.objects import ObjectStore, Swap
from kds_cdc.backends.objects.s3 import S3Store
from kds_cdc.backends.warehouse.redshift import Redshift
from kds_cdc.catalog import lake as keys
from kds_cdc.catalog.batches import new_batch_id
from kds_cdc.errors import ConflictError, KdsError
from kds_cdc.operations.doctor.results import Result, Verdict, judge
from kds_cdc.scheduling.probe import NOBODY

_LAKE_PREFIXES = (
    *(keys.RAW_PREFIX, keys.LOAD_PREFIX, keys.MANIFEST_PREFIX, keys.ICEBERG_PREFIX, keys.INDEX_PREFIX),
    *(keys.EXPORT_PREFIX, keys.POINTER_PREFIX, keys.LEDGER_PREFIX, keys.ARCHIVE_PREFIX, keys.UNDELIVERED_PREFIX),
)
"""Each is tried, since a bucket policy may allow one prefix and deny another."""


@contextmanager
def scratch_prefix(store: ObjectStore, parent: str) -> Iterator[str]:
    """A prefix that is emptied afterwards. Readers of the lake skip it, since its name starts with an underscore."""
    prefix = f"{parent}{NOBODY}_{new_batch_id()}/"
    try:
        yield prefix
    finally:
        with suppress(KdsError):
            store.delete([found.key for found in store.walk([prefix])])


def check_landing(backends: Backends) -> Iterator[Result]:
    yield _check_store("landing", backends.landing, [""])


def check_lake(backends: Backends) -> Iterator[Result]:
    yield _check_store("lake", backends.lake, _LAKE_PREFIXES)


def _check_store(name: str, store: ObjectStore, prefixes: Sequence[str]) -> Result:
    return judge(
        name,
        f"Wrote, replaced, read, listed and deleted objects in {store.url()}",
        all(_is_consistent(store, prefix) for prefix in prefixes),
        Verdict.FAILED,
        "Use a store that honours conditional writes and lists new objects at once, as S3 does. This one did not.",
    )


def _is_consistent(store: ObjectStore, parent: str) -> bool:
    """Whether the store refuses to overwrite an object, and lists a new one at once."""
    with scratch_prefix(store, parent) as prefix:
        key = f"{prefix}probe"
        store.put({key: b"first"})
        with suppress(ConflictError):
            store.put({key: b"second"})
        is_immutable = store.get([key]) == [b"first"]
        store.swap([Swap(key, b"third", store.versions([key])[0])])
        is_listed = [found.key for found in store.walk([prefix])] == [key]
        store.delete([key])
        store.delete_old_versions([prefix])
    return is_immutable and is_listed


def check_region(backends: Backends) -> Iterator[Result]:
    lake, warehouse = backends.lake, backends.warehouse
    if not (isinstance(lake, S3Store) and isinstance(warehouse, Redshift)):
        return
    with aws.reporting(lake.url()):
        region = lake.client.head_bucket(Bucket=lake.bucket)["BucketRegion"]
    wanted = warehouse.address.region
    yield judge(
        "lake region",
        f"The lake is in {region}, and Redshift in {wanted or 'a region that its URL does not give'}",
        region == wanted,
        Verdict.FAILED if wanted else Verdict.WARNING,
        "Keep the lake in Redshift's region: COPY reads Parquet from no other."
        + ("" if wanted else " Add region= to KDS_CDC_WAREHOUSE_URL to have this checked."),
    )
