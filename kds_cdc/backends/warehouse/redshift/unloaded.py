"""Finds the files that an UNLOAD wrote.

Redshift names a partitioned UNLOAD's manifest `<prefix>manifest`, and allows no other name. So a worker that unloads
other tenants at the same moment may replace or delete ours. Only then are the folders listed, which S3 bills for.
"""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from kds_cdc.backends.objects import ObjectStore
from kds_cdc.errors import KdsError, MissingObjectError


def unloaded_files(
    lake: ObjectStore, prefix: str, columns: Sequence[str], partitions: Iterable[Sequence[Any]]
) -> dict[str, int]:
    """Size by key. `partitions` are the distinct values of the partition columns."""
    folders = {prefix + "".join(map(_folder, columns, values, strict=True)) for values in partitions}
    files = _take_manifest(lake, f"{prefix}manifest")
    if {key[: key.rfind("/") + 1] for key in files} == folders:
        return files
    return {found.key: found.size for found in lake.walk(sorted(folders))}


def _folder(column: str, value: Any) -> str:
    return f"{column}={'__HIVE_DEFAULT_PARTITION__' if value is None else value}/"


def _take_manifest(lake: ObjectStore, key: str) -> dict[str, int]:
    """Read the manifest and delete it, because a reader of the whole prefix would take it for Parquet."""
    try:
        entries = json.loads(lake.get([key])[0])["entries"]
    except MissingObjectError:
        return {}
    with suppress(KdsError):  # The next UNLOAD replaces a leftover, and deletes it.
        lake.delete([key])
    return {entry["url"].removeprefix(lake.url()): entry["meta"]["content_length"] for entry in entries}
