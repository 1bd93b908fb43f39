"""One exported table in the catalog. Changes are gathered, and then committed as one snapshot.

PyIceberg's own `add_files` would open every file for statistics, and its `overwrite` cannot choose files by a key.
"""

# PyIceberg's models take their fields by name too, where mypy sees only the dashed aliases.
# mypy: disable-error-code="call-arg"

import json
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from datetime import UTC, date, datetime, timedelta
from hashlib import sha256
from itertools import pairwise
from typing import Final
from uuid import uuid4

from pyiceberg.manifest import (
    ManifestEntry,
    ManifestFile,
    ManifestWriter,
    read_manifest_list,
    write_manifest,
    write_manifest_list,
)
from pyiceberg.table import Table
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.update import (
    AddSnapshotUpdate,
    RemoveSnapshotsUpdate,
    SetPropertiesUpdate,
    SetSnapshotRefUpdate,
    TableUpdate,
)

from kds_cdc.backends.iceberg import ExportFile, Layout, Scope, manifests, schemas
from kds_cdc.backends.iceberg.catalog import Catalog
from kds_cdc.backends.iceberg.manifests import Group, Selection

_LAYOUTS = "kds-cdc.layouts"
_REGISTERED_TO = "kds-cdc.registered-to"
_CODEC: Final = "null"
"""Manifests are not compressed, since PyIceberg would compress each entry on its own."""


class ExportTable:
    def __init__(self, catalog: Catalog, table: Table, known_uuid: str | None) -> None:
        """The table counts as empty if its UUID is not `known_uuid`, or if another writer made its current snapshot."""
        self._catalog, self._table, self.uuid = catalog, table, str(table.metadata.table_uuid)
        self._snapshot_id = table.metadata.new_snapshot_id()
        latest = table.current_snapshot()
        noted = latest.summary[_REGISTERED_TO] if latest and latest.summary and self.uuid == known_uuid else None
        self._parent = None if noted is None else latest
        self.registered_to: str = noted or ""
        """The tenants up to this id have all their files here. The others have only those exported since the start."""
        layouts = json.loads(table.properties.get(_LAYOUTS, "{}"))
        self._layouts: dict[str, Layout] = {name: tuple(map(tuple, one)) for name, one in layouts.items()}
        self._changed: list[ManifestFile] | None = None
        self._operation = Operation.REPLACE

    def keys(self, tenant_ids: Iterable[str], first_day: str) -> Iterator[str]:
        """The keys of these tenants' files in the current snapshot, from `first_day` on."""
        selection, root = Selection(map(Scope, tenant_ids)), self._catalog.store.url()
        for manifest in filter(selection.may_have, self._manifests()):
            if manifests.bounds(manifest, "dt")[1] >= first_day:
                own = (one for one in self._entries([manifest]) if selection.has(one))
                recent = (one for one in own if manifests.scope_of(one).dt >= first_day)
                yield from (one.data_file.file_path.removeprefix(root) for one in recent)

    def replace(self, scopes: Iterable[Scope], files: Iterable[ExportFile]) -> None:
        selection, current = Selection(scopes), self._manifests()
        self._changed, self._operation = list(current), Operation.OVERWRITE
        for group, candidates in manifests.grouped(filter(selection.may_have, current)).items():
            gone, older, active = (list[ManifestEntry]() for _ in range(3))
            for manifest in candidates:
                if any(map(selection.has, entries := self._entries([manifest]))):
                    self._changed.remove(manifest)
                    for entry in entries:
                        is_older = manifests.scope_of(entry).dt < selection.first_day
                        (gone if selection.has(entry) else older if is_older else active).append(entry)
            self._changed += self._write(group, gone, ManifestWriter.delete)
            self._changed += self._write(group, older, ManifestWriter.existing)
            self._changed += self._write(group, active, ManifestWriter.existing)
        added = defaultdict(list)
        layout_ids: dict[Layout, str] = {}
        for file in files:
            if file.layout not in layout_ids:
                layout_ids[file.layout] = sha256(json.dumps(file.layout).encode()).hexdigest()[:12]
            entry = manifests.entry_of(file, self._catalog.store.url(file.key))
            added[Group(layout_ids[file.layout], manifests.scope_of(entry).dt[:7])].append(entry)
        self._layouts |= {name: layout for layout, name in layout_ids.items()}
        for group, entries in added.items():
            self._changed += self._write(group, entries, ManifestWriter.add)

    def scattered(self, most_entries: int) -> list[list[ManifestFile]]:
        """Sets of manifests to merge, the largest first, until they pass `most_entries`."""
        current, today = self._manifests(), datetime.now(UTC).date().isoformat()
        newest = min(today, max((manifests.bounds(one, "dt")[1] for one in current), default=today))
        yesterday = date.fromisoformat(max(newest, "1970-01-01")) - timedelta(days=1)
        active = {one for one in current if manifests.bounds(one, "dt")[1] >= yesterday.isoformat()}
        groups = (own for part in (active, set(current) - active) for own in manifests.grouped(part).values())
        chosen = []
        for own in sorted(filter(manifests.scattered, groups), key=len, reverse=True):
            if most_entries > 0:
                chosen.append(own)
                most_entries -= sum(map(manifests.live_files, own))
        return chosen

    def merge(self, sets: Collection[list[ManifestFile]]) -> None:
        if sets:
            merged = {one for own in sets for one in own}
            self._changed = [one for one in self._manifests() if one not in merged]
            for own in sets:
                (group,) = manifests.grouped(own)
                self._changed += self._write(group, self._entries(own), ManifestWriter.existing)

    def expired(self, grace_seconds: float) -> list[int]:
        """The snapshots that were replaced at least that long ago, and may so name a deleted file."""
        metadata, limit = self._table.metadata, (time.time() - grace_seconds) * 1000
        snapshots = sorted(metadata.snapshots, key=lambda snapshot: snapshot.sequence_number or 0)
        old = (one for one, following in pairwise(snapshots) if following.timestamp_ms <= limit)
        named = {ref.snapshot_id for ref in metadata.refs.values()}
        return [one.snapshot_id for one in old if one.snapshot_id not in named]

    def commit(self, grace_seconds: float, check: Callable[[], None]) -> None:
        """`check` is called just before the commit. If the worker then stalls, any other commit makes its own fail."""
        updates = [] if self._changed is None else self._snapshot(self._changed)
        expired = self.expired(grace_seconds)
        if updates and not self._parent:
            expired = [one.snapshot_id for one in self._table.metadata.snapshots]
        if expired:
            updates.append(RemoveSnapshotsUpdate(snapshot_ids=expired))
        if updates:
            check()
            self._catalog.commit(self._table, updates)

    def metadata_keys(self) -> set[str]:
        """Every file under the table's own prefix that a reader may be led to."""
        metadata = self._table.metadata
        urls = {self._table.metadata_location, *(entry.metadata_file for entry in metadata.metadata_log)}
        for snapshot in metadata.snapshots:
            urls |= {snapshot.manifest_list, *(one.manifest_path for one in self._listed(snapshot))}
        return {url.removeprefix(self._catalog.store.url()) for url in urls}

    def changed_at(self) -> datetime:
        """When the current snapshot was made."""
        latest = self._table.current_snapshot()
        return datetime.fromtimestamp(latest.timestamp_ms / 1000 if latest else 0, UTC).replace(tzinfo=None)

    def _snapshot(self, listed: list[ManifestFile]) -> list[TableUpdate]:
        metadata, live = self._table.metadata, set(map(manifests.layout_id, filter(manifests.live_files, listed)))
        layouts = {name: layout for name, layout in self._layouts.items() if name in live}
        schema = schemas.evolved(metadata, layouts.values())
        properties = {_LAYOUTS: json.dumps(layouts)} | schemas.name_mapping(metadata, schema, layouts.values())
        totals = {
            "total-data-files": sum(map(manifests.live_files, listed)),
            "total-records": sum(map(manifests.live_rows, listed)),
            **dict.fromkeys(("total-delete-files", "total-position-deletes", "total-equality-deletes"), 0),
        }
        summary = {name: str(total) for name, total in totals.items()} | {_REGISTERED_TO: self.registered_to}
        parent_id, sequence = self._parent.snapshot_id if self._parent else None, metadata.next_sequence_number()
        url = self._url(f"snap-{self._snapshot_id}-{uuid4()}.avro")
        with write_manifest_list(
            2, self._catalog.io.new_output(url), self._snapshot_id, parent_id, sequence, _CODEC
        ) as out:
            out.add_manifests(listed)
        snapshot = Snapshot(
            snapshot_id=self._snapshot_id,
            parent_snapshot_id=parent_id,
            sequence_number=sequence,
            manifest_list=url,
            summary=Summary(self._operation, **summary),
            schema_id=schema.schema_id,
        )
        return [
            *schemas.updates(metadata, schema),
            *([] if properties.items() <= metadata.properties.items() else [SetPropertiesUpdate(updates=properties)]),
            AddSnapshotUpdate(snapshot=snapshot),
            SetSnapshotRefUpdate(ref_name="main", type=SnapshotRefType.BRANCH, snapshot_id=self._snapshot_id),
        ]

    def _manifests(self) -> list[ManifestFile]:
        """The current manifests, without those that only record deleted files."""
        return list(filter(manifests.live_files, self._listed(self._parent))) if self._parent else []

    def _listed(self, snapshot: Snapshot) -> Iterator[ManifestFile]:
        return read_manifest_list(self._catalog.io.new_input(snapshot.manifest_list))

    def _entries(self, own: Iterable[ManifestFile]) -> list[ManifestEntry]:
        return [entry for manifest in own for entry in manifest.fetch_manifest_entry(self._catalog.io)]

    def _write(
        self, group: Group, entries: list[ManifestEntry], write: Callable[[ManifestWriter, ManifestEntry], object]
    ) -> Iterator[ManifestFile]:
        spec, schema = self._table.spec(), self._table.schema()
        for page in manifests.pages(entries):
            output = self._catalog.io.new_output(self._url(manifests.file_name(group.layout_id, str(uuid4()))))
            with write_manifest(2, spec, schema, output, self._snapshot_id, _CODEC) as writer:
                for entry in page:
                    write(writer, entry)
            yield writer.to_manifest_file()

    def _url(self, name: str) -> str:
        return f"{self._table.location()}/metadata/{name}"
