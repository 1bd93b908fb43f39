"""Keeps the Iceberg tables equal to what the export's pointers name. Without the setting, nothing imports PyIceberg.

Every change is made under one lease, after the pointers are switched and before the replaced files are deleted. So the
lease's holder may register whatever any tenant's pointers name: an export that is under way commits after it.
"""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from kds_cdc.backends import Backends
from kds_cdc.backends.iceberg import ExportFile, Layout, Scope
from kds_cdc.backends.state.leases import Lease
from kds_cdc.catalog import lake
from kds_cdc.catalog.column_types import TEXT
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import InputError, MissingObjectError, ObjectsDeniedError, UnavailableError
from kds_cdc.support import pointers

if TYPE_CHECKING:
    from kds_cdc.backends.iceberg.catalog import Catalog
    from kds_cdc.backends.iceberg.table import ExportTable

FILES_AT_ONCE = 5_000
"""About how many files of earlier exports one commit registers."""
_EVERYONE = "~"
"""Sorts after every tenant's id."""
_LEASE = "/iceberg"
_NOTES = "iceberg/"
"""Each table's note has the `lake` and `catalog` that it was last kept in, and its `uuid` until it misses an export."""
_GETS_AT_ONCE = 32

log = logging.getLogger(__name__)


def is_on(backends: Backends) -> bool:
    return backends.settings.iceberg_catalog_url is not None


def readers_need_grace(backends: Backends) -> bool:
    """Whether a replaced export file has to stay for `export_grace_seconds`."""
    return backends.lake.is_remote or is_on(backends)


def check_catalog(backends: Backends) -> str:
    """For `doctor`: how many tables are registered. Raises a `KdsError` that names any fault, and changes no table."""
    with opened(backends) as tables:
        names = backends.catalog.curated
        ready = sum(bool((table := tables.existing(name)) and is_complete(table)) for name in names)
        return f"{ready} of {len(names)} tables are registered"


def is_complete(table: ExportTable) -> bool:
    return table.registered_to == _EVERYONE


def prepare(backends: Backends) -> set[str]:
    """Call before the pointers change. Fails if the catalog is down, and returns the tables that have to catch up."""
    if is_on(backends):
        with opened(backends) as tables:
            return {name for name in backends.catalog.curated if not is_complete(tables.get(name))}
    fall_behind(backends)
    return set()


def fall_behind(backends: Backends) -> None:
    """The export is about to change without the catalog. If that is set again, its tables must start afresh."""
    for name, note in backends.state.notes.starting_with(_NOTES).items():
        if note["uuid"]:
            backends.state.notes.put(name, note | {"uuid": None})


def catch_up(backends: Backends) -> None:
    """Register all that was exported before the tables were there. It is safe to interrupt."""
    while is_on(backends) and (behind := prepare(backends)):
        for name in sorted(behind):
            with opened(backends) as tables:
                tables.replace(name, (), ())
            time.sleep(0.1)  # lets a waiting sweep take the lease, for which it polls twice in this time


@contextmanager
def opened(backends: Backends) -> Iterator[Tables]:
    settings = backends.settings
    if not find_spec("pyiceberg"):
        raise InputError("KDS_CDC_ICEBERG_CATALOG_URL needs PyIceberg. Use `pip install 'kds-cdc[iceberg]'`.")
    from kds_cdc.backends.iceberg.catalog import Catalog

    url = settings.iceberg_catalog_url.get_secret_value() if settings.iceberg_catalog_url else ""
    with (
        backends.state.leases.hold([_LEASE], settings.lease_seconds, wait=True) as lease,
        closing(Catalog(url, settings.home, backends.lake)) as catalog,
    ):
        yield Tables(backends, catalog, lease)


class Tables:
    def __init__(self, backends: Backends, catalog: Catalog, lease: Lease) -> None:
        self._backends, self._notes, self.catalog, self._lease = backends, backends.state.notes, catalog, lease

    def existing(self, name: str) -> ExportTable | None:
        """The table, or None if there is none, its metadata is gone, or it describes this lake at its former URL."""
        from kds_cdc.backends.iceberg.lake_io import ElsewhereError
        from kds_cdc.backends.iceberg.table import ExportTable

        note = self._notes.get(_NOTES + name, {})
        try:
            table = self.catalog.load(name)
        except MissingObjectError:
            return None
        except ElsewhereError as error:
            is_copy = note.get("catalog") == self.catalog.identity and Path(error.location).exists()
            if note and error.location.startswith(note["lake"]) and not is_copy:
                return None
            raise InputError(
                f"The Iceberg table curated.{name} belongs to another lake: {error.location}. Give this installation"
                " a catalog of its own, or drop that table."
            ) from None
        return ExportTable(self.catalog, table, note.get("uuid")) if table else None

    def get(self, name: str) -> ExportTable:
        from kds_cdc.backends.iceberg.schemas import layout_of_columns
        from kds_cdc.backends.iceberg.table import ExportTable

        if table := self.existing(name):
            return table
        columns = {column: one.type for column, one in self._backends.catalog.curated[name].columns.items()}
        columns |= dict.fromkeys(lake.EXPORT_PARTITIONS, TEXT)
        self._lease.check()
        self.catalog.drop(name)
        self._note(name, None)
        return ExportTable(self.catalog, self.catalog.create(name, layout_of_columns(columns)), None)

    def replace(self, name: str, scopes: Iterable[Scope], files: Iterable[ExportFile], *leases: Lease) -> None:
        """Replace the files within `scopes` in one commit. A table that is behind also takes some earlier exports."""
        table = self.get(name)
        earlier = self._register_next_tenants(name, table)
        own = (file for file in files if lake.partition(file.key, "tenant_id") not in earlier)
        with self.recovering(name):
            table.replace([*scopes, *map(Scope, earlier)], [*own, *(one for all_ in earlier.values() for one in all_)])
        self.commit(name, table, *leases)

    def commit(self, name: str, table: ExportTable, *leases: Lease) -> None:
        def check() -> None:
            for lease in (self._lease, *leases):
                lease.check()

        table.commit(self._backends.settings.export_grace_seconds, check)
        self._note(name, table.uuid)

    def drop(self, name: str) -> None:
        with suppress(InputError):  # another lake's table stays
            self.existing(name)
            self.catalog.drop(name)
        self._notes.remove(_NOTES + name)

    @contextmanager
    def recovering(self, name: str) -> Iterator[None]:
        """If a manifest turns out to be lost, fail, and have the next export register the table afresh."""
        try:
            yield
        except MissingObjectError as error:
            self._note(name, None)
            raise UnavailableError(f"{error}. The next export registers the Iceberg table again.") from None

    def _note(self, name: str, uuid: str | None) -> None:
        note = {"uuid": uuid, "lake": self._backends.lake.url(), "catalog": self.catalog.identity}
        if self._notes.get(_NOTES + name) != note:
            self._notes.put(_NOTES + name, note)

    def _register_next_tenants(self, name: str, table: ExportTable) -> dict[str, list[ExportFile]]:
        """The files of the next tenants that the table has yet to take, which then count as registered."""
        found: dict[str, list[ExportFile]] = {}
        tenants, room = {} if is_complete(table) else self._backends.state.tenants.all(), FILES_AT_ONCE
        for tenant_id in sorted(one for one in tenants if one > table.registered_to):
            if room <= 0:
                return found
            try:
                found[tenant_id] = _published(self._backends, tenants[tenant_id], name)
                room -= len(found[tenant_id])
            except ObjectsDeniedError as error:
                log.warning("%s Then use `kds-cdc replay --from curated --tenant %s`.", error, tenant_id)
            table.registered_to = tenant_id
        table.registered_to = _EVERYONE
        return found


def described(backends: Backends, days: Iterable[tuple[Mapping[str, int], int]]) -> list[ExportFile]:
    """The files of one unload, given each day's file sizes by key and its number of rows.

    All have the same columns. So only the first day's files are read, and those of any day with several files.
    """
    written = [(sizes, rows) for sizes, rows in days if sizes]
    unknown = {key for n, (sizes, _) in enumerate(written) if not n or len(sizes) > 1 for key in sizes}
    read = {file.key: file for file in _read(backends, sorted(unknown))}
    if lost := unknown - read.keys():
        raise MissingObjectError(f"{backends.lake.url(min(lost))} is missing or damaged.")
    return [
        read.get(key) or ExportFile(key, size, rows, next(iter(read.values())).layout)
        for sizes, rows in written
        for key, size in sizes.items()
    ]


def _published(backends: Backends, tenant: Tenant, name: str) -> list[ExportFile]:
    store = backends.lake
    listed = [one.key for one in store.walk([lake.pointer_prefix(tenant, name)]) if one.key.endswith(lake.POINTER_NAME)]
    named = {key for own in pointers.read(store, listed) for key in own}
    return list(_read(backends, sorted(key for key in named if key.startswith(lake.export_prefix(tenant, name)))))


def _read(backends: Backends, keys: list[str]) -> Iterator[ExportFile]:
    """Skips missing and damaged files, and those of release 0.1.0, which have `dt` as a date and not as text."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    from kds_cdc.backends.iceberg.schemas import layout_of_file

    layouts: dict[Layout, Layout] = {}  # so that files share one copy
    for start in range(0, len(keys), _GETS_AT_ONCE):
        for key, data in backends.lake.existing(keys[start : start + _GETS_AT_ONCE]).items():
            with suppress(pa.ArrowException, OSError):
                file = pq.ParquetFile(pa.BufferReader(data))
                if ("dt", "string") in (layout := layout_of_file(file.schema_arrow)):
                    yield ExportFile(key, len(data), file.metadata.num_rows, layouts.setdefault(layout, layout))
