"""The shape of every object key. Only checked ids and our own names go into one."""

from collections.abc import Collection
from hashlib import sha256
from posixpath import basename, dirname

from kds_cdc.catalog.batches import Layer
from kds_cdc.catalog.tenants import Tenant

SOURCE_TYPE = "kds_cdc"
FORMAT = "v1"
"""The version of the lake's files, as part of their names."""

RAW_FORMAT = "v2"
"""Version 1 lacks the columns `sequence` and `unseen`."""
LOAD_FORMAT = "v2"
"""Version 1 has only each row's latest version, and lacks `_unseen` and the columns that order versions."""
LANDING_SUFFIXES = (".v1.parquet", ".v2.parquet")
"""Version 1 lacks the columns `gtid`, `partial` and `parser`."""
RAW_PREFIX = "raw/"
LOAD_PREFIX = "load/"
MANIFEST_PREFIX = "manifests/"
"""For the lists of load files that Redshift's COPY reads."""
EXPORT_PREFIX = "curated/"
EXPORT_PARTITIONS = ("company_id", "tenant_id", "entity", "dt", "batch_id")
POINTER_PREFIX = "current/"
POINTER_NAME = "symlink.txt"
LEDGER_PREFIX = "ledger/"
ARCHIVE_PREFIX = "history/"
EMPTY_DAYS_PREFIX = f"{POINTER_PREFIX}empty/"
UNDELIVERED_PREFIX = "undelivered/"
INDEX_PREFIX = "index/"
ICEBERG_PREFIX = "iceberg/"
FILE_LIST_SUFFIX = f".files.{FORMAT}.json"


def day_folder(batch_id: str) -> str:
    return f"{batch_id[:4]}/{batch_id[4:6]}/{batch_id[6:8]}/"


def landing_key(batch_id: str) -> str:
    return f"{day_folder(batch_id)}{batch_id[9:11]}/{batch_id}{LANDING_SUFFIXES[-1]}"


def ledger_key(batch_id: str) -> str:
    return f"{LEDGER_PREFIX}{day_folder(batch_id)}{batch_id}.{FORMAT}.parquet"


def archive_key(batch_id: str) -> str:
    return f"{ARCHIVE_PREFIX}{day_folder(batch_id)}{batch_id}.{FORMAT}.parquet"


def index_key(batch_id: str, table: str) -> str:
    return f"{INDEX_PREFIX}{day_folder(batch_id)}{batch_id}.{table}.{FORMAT}.parquet"


def is_draft(key: str) -> bool:
    """A local store writes each object under such a name first."""
    return key.endswith(".draft")


def raw_prefix(tenant: Tenant) -> str:
    return f"{RAW_PREFIX}{tenant.path}/"


def raw_days_prefix(tenant: Tenant) -> str:
    """What a tenant's `day_folder`s are in."""
    return f"{raw_prefix(tenant)}source_type={SOURCE_TYPE}/"


def file_list_key(tenant: Tenant, batch_id: str) -> str:
    """Lists a day's RAW files. It lies beside them, and so moves with them."""
    return f"{raw_days_prefix(tenant)}{day_folder(batch_id)}{batch_id}{FILE_LIST_SUFFIX}"


def raw_key(tenant: Tenant, entity: str, batch_id: str) -> str:
    folder = f"{raw_days_prefix(tenant)}{day_folder(batch_id)}batch_id={batch_id}"
    return f"{folder}/entity={entity}/events.{RAW_FORMAT}.arrows.zst"


def undelivered_key(key: str) -> str:
    """Where a RAW file waits while its key is refused. A policy may deny every key that holds the tenant's id."""
    batch_id, entity, tenant_id = (partition(key, name) for name in ("batch_id", "entity", "tenant_id"))
    digest = sha256(tenant_id.encode()).hexdigest()[:32]
    return f"{UNDELIVERED_PREFIX}batch_id={batch_id}/entity={entity}/{digest}/{basename(key)}"


def delivered_key(tenant: Tenant, key: str) -> str:
    """The reverse of `undelivered_key`."""
    return f"{dirname(raw_key(tenant, partition(key, 'entity'), partition(key, 'batch_id')))}/{basename(key)}"


def load_prefix(tenant: Tenant) -> str:
    return f"{LOAD_PREFIX}{tenant.path}/"


def load_key(tenant: Tenant, entity: str, batch_id: str) -> str:
    folder = f"{load_prefix(tenant)}entity={entity}/batch_id={batch_id}/created_at={batch_id[:15]}Z"
    return f"{folder}/rows.{LOAD_FORMAT}.parquet"


def manifest_key(batch_id: str) -> str:
    return f"{MANIFEST_PREFIX}{batch_id}.json"


def export_prefix(tenant: Tenant, table: str, day: str | None = None) -> str:
    return f"{EXPORT_PREFIX}{tenant.path}/entity={table}/" + (f"dt={day}/" if day else "")


def pointer_prefix(tenant: Tenant, table: str) -> str:
    """The table comes first, because an Athena table is one prefix."""
    return f"{POINTER_PREFIX}entity={table}/{tenant.path}/"


def pointer_key(tenant: Tenant, table: str, day: str) -> str:
    return f"{pointer_prefix(tenant, table)}dt={day}/{POINTER_NAME}"


def empty_day_key(folder: str) -> str:
    """What a pointer names in place of an export folder without rows.

    An empty pointer would look the same each time it is written, and a file without columns would break a glob.
    """
    return f"{EMPTY_DAYS_PREFIX}{folder.removeprefix(EXPORT_PREFIX)}empty.parquet"


def file_prefixes(tenant: Tenant, table: str | None = None, day: str | None = None) -> tuple[str, str]:
    """Where the files are that the pointers of a tenant, or of its table or day, may name."""
    folder = export_prefix(tenant, table, day) if table else f"{EXPORT_PREFIX}{tenant.path}/"
    return folder, EMPTY_DAYS_PREFIX + folder.removeprefix(EXPORT_PREFIX)


def iceberg_prefix(table: str) -> str:
    return f"{ICEBERG_PREFIX}{table}/"


def possible_keys(layer: Layer, tenant: Tenant, batch_id: str, entities: Collection[str]) -> list[str]:
    """What an unfinished batch may have left behind. The next export lists the days that a failed one had."""
    if layer is Layer.TENANT_RAW:
        keys = [raw_key(tenant, entity, batch_id) for entity in entities]
        return [ledger_key(batch_id), *keys, *map(undelivered_key, keys)]
    return [load_key(tenant, entity, batch_id) for entity in entities] if layer is Layer.NORMALIZED_LOAD else []


def partition(key: str, name: str) -> str:
    """The value of `name=` in a key."""
    return key.partition(f"/{name}=")[2].partition("/")[0]
