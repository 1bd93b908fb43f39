"""Manifests, arranged so that a commit reads and rewrites little more than what it changes.

A manifest holds files of one layout and one month, in the order of their tenants. Days that still change are kept apart
from older ones. An entry has its partition's values and no column statistics, so it holds no value of a row.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import pairwise
from posixpath import basename
from typing import NamedTuple

from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
)
from pyiceberg.typedef import Record

from kds_cdc.backends.iceberg import ExportFile, Scope
from kds_cdc.backends.iceberg.schemas import PARTITIONS
from kds_cdc.catalog import lake

MAX_ENTRIES = 1_000


class Group(NamedTuple):
    layout_id: str
    month: str


def file_name(layout_id: str, unique: str) -> str:
    return f"{layout_id}-{unique}.avro"


def layout_id(manifest: ManifestFile) -> str:
    return basename(manifest.manifest_path).partition("-")[0]


def bounds(manifest: ManifestFile, column: str) -> tuple[str, str]:
    summary = (manifest.partitions or [])[PARTITIONS.index(column)]
    return (summary.lower_bound or b"").decode(), (summary.upper_bound or b"").decode()


def live_files(manifest: ManifestFile) -> int:
    return (manifest.added_files_count or 0) + (manifest.existing_files_count or 0)


def live_rows(manifest: ManifestFile) -> int:
    return (manifest.added_rows_count or 0) + (manifest.existing_rows_count or 0)


def grouped(manifests: Iterable[ManifestFile]) -> dict[Group, list[ManifestFile]]:
    groups = defaultdict(list)
    for manifest in manifests:
        groups[Group(layout_id(manifest), bounds(manifest, "dt")[0][:7])].append(manifest)
    return groups


def scattered(manifests: Collection[ManifestFile]) -> bool:
    """Whether a group's manifests are more than it needs, or a tenant's files are spread over them."""
    ranges = sorted(bounds(manifest, "tenant_id") for manifest in manifests)
    is_too_many = (len(manifests) - 1) * MAX_ENTRIES >= sum(map(live_files, manifests))
    return is_too_many or any(one[1] > following[0] for one, following in pairwise(ranges))


def scope_of(entry: ManifestEntry) -> Scope:
    values = entry.data_file.partition
    return Scope(**{name: values[n] for n, name in enumerate(PARTITIONS)})


def pages(entries: Iterable[ManifestEntry]) -> Iterator[list[ManifestEntry]]:
    ordered = sorted(entries, key=scope_of)
    return (ordered[start : start + MAX_ENTRIES] for start in range(0, len(ordered), MAX_ENTRIES))


def entry_of(file: ExportFile, url: str) -> ManifestEntry:
    data_file = DataFile.from_args(
        content=DataFileContent.DATA,
        file_path=url,
        file_format=FileFormat.PARQUET,
        partition=Record(*(lake.partition(file.key, name) for name in PARTITIONS)),
        record_count=file.rows,
        file_size_in_bytes=file.size,
    )
    return ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=data_file)


class Selection:
    """Finds the entries within some scopes, and the manifests that may hold one."""

    def __init__(self, scopes: Iterable[Scope]) -> None:
        self._scopes = set(scopes)
        self._tenants_by_day: dict[str, list[str]] = defaultdict(list)
        for scope in sorted(self._scopes):
            self._tenants_by_day[scope.dt].append(scope.tenant_id)
        self.first_day = min(self._tenants_by_day, default="")

    def has(self, entry: ManifestEntry) -> bool:
        tenant_id, dt, company_id = scope_of(entry)
        return not self._scopes.isdisjoint([(tenant_id, "", ""), (tenant_id, dt, ""), (tenant_id, "", company_id)])

    def may_have(self, manifest: ManifestFile) -> bool:
        (first_day, last_day), (low, high) = bounds(manifest, "dt"), bounds(manifest, "tenant_id")
        return any(
            (place := bisect_left(tenants, low)) < len(tenants) and tenants[place] <= high
            for day, tenants in self._tenants_by_day.items()
            if not day or first_day <= day <= last_day
        )
