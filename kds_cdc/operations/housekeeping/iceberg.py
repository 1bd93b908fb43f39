"""Keeps the Iceberg tables' metadata small: it merges manifests, expires snapshots and deletes the unused files."""

from kds_cdc.catalog import lake
from kds_cdc.operations.housekeeping.context import TaskContext
from kds_cdc.support import iceberg

_ENTRIES_AT_ONCE = 50_000
"""About the most that one run rewrites of a table's manifests. Exports wait meanwhile."""


def maintain(context: TaskContext) -> None:
    if not iceberg.is_on(context.backends):
        return
    if not context.dry_run:
        iceberg.catch_up(context.backends)
    for name in context.backends.catalog.curated:
        with iceberg.opened(context.backends) as tables, tables.recovering(name):
            _maintain(context, tables, name)


def _maintain(context: TaskContext, tables: iceberg.Tables, name: str) -> None:
    backends, grace = context.backends, context.backends.settings.export_grace_seconds
    table = tables.existing(name)
    if not (table and iceberg.is_complete(table)):
        return
    scattered = table.scattered(_ENTRIES_AT_ONCE)
    context.counts["manifests_merged"] += sum(map(len, scattered))
    context.counts["snapshots_expired"] += len(table.expired(grace))
    if not context.dry_run:
        table.merge(scattered)
        tables.commit(name, table, context.lease)

    # Files newer than the current snapshot stay, since a stalled worker could still commit them.
    limit = table.changed_at().replace(microsecond=0) if backends.lake.is_remote else table.changed_at()
    listed = filter(context.is_settled, backends.lake.walk([lake.iceberg_prefix(name)]))
    unused = {found.key for found in listed if found.modified_at < limit} - table.metadata_keys()
    context.schedule_deletion("metadata_files", unused, grace)
