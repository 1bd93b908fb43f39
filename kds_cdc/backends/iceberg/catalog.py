"""The Iceberg catalog that a URL names."""

# PyIceberg's models take their fields by name too, where mypy sees only the dashed aliases.
# mypy: disable-error-code="call-arg"

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from pyiceberg.catalog import load_catalog
from pyiceberg.exceptions import CommitFailedException, NoSuchNamespaceError, NoSuchTableError
from pyiceberg.io import PY_IO_IMPL
from pyiceberg.partitioning import PartitionField, PartitionSpec
from pyiceberg.table import Table
from pyiceberg.table.update import AssertRefSnapshotId, AssertTableUUID, TableUpdate
from pyiceberg.transforms import IdentityTransform

from kds_cdc.backends.iceberg import Layout, schemas
from kds_cdc.backends.iceberg.lake_io import STORE, ElsewhereError, LakeIO
from kds_cdc.backends.objects import ObjectStore
from kds_cdc.catalog import lake
from kds_cdc.errors import ConflictError, InputError, KdsError, UnavailableError

NAME = "kds"
NAMESPACE = "curated"
_PROPERTIES = {"format-version": "2", "write.metadata.previous-versions-max": "10"}


class Catalog:
    def __init__(self, url: str, home: Path, store: ObjectStore) -> None:
        properties = _properties(url, home)
        self.identity = sha256(properties.get("uri", url).encode()).hexdigest()[:8]
        """A hash that tells catalogs apart. It is too short to give away a password in the URL."""
        self.store = store
        io_properties: dict[str, Any] = {PY_IO_IMPL: f"{LakeIO.__module__}.{LakeIO.__name__}", STORE: store}
        self.io = LakeIO(io_properties)
        with _translating_errors():
            self._catalog = load_catalog(NAME, **properties, **io_properties)

    def close(self) -> None:
        self._catalog.close()

    def load(self, name: str) -> Table | None:
        """Raises `ElsewhereError` for a table of another lake, and `MissingObjectError` if its metadata is gone."""
        with _translating_errors(), suppress(NoSuchTableError, NoSuchNamespaceError):
            table = self._catalog.load_table((NAMESPACE, name))
            if table.location() != self._location(name):
                raise ElsewhereError(table.location())
            return table
        return None

    def create(self, name: str, layout: Layout) -> Table:
        schema = schemas.first(layout)
        fields = (
            PartitionField(schema.find_field(column).field_id, 1000 + n, IdentityTransform(), column)
            for n, column in enumerate(schemas.PARTITIONS)
        )
        with _translating_errors():
            if not self._catalog.namespace_exists(NAMESPACE):  # a namespace that exists needs no right to create it
                self._catalog.create_namespace_if_not_exists(NAMESPACE)
            return self._catalog.create_table(
                (NAMESPACE, name), schema, self._location(name), PartitionSpec(*fields), properties=_PROPERTIES
            )

    def drop(self, name: str) -> None:
        """Drop the table from the catalog. Its files stay."""
        with _translating_errors(), suppress(NoSuchTableError, NoSuchNamespaceError):
            self._catalog.drop_table((NAMESPACE, name))

    def commit(self, table: Table, updates: list[TableUpdate]) -> None:
        """Raises `ConflictError` if the table has had another snapshot since it was loaded."""
        current = table.current_snapshot()
        unchanged = (
            AssertTableUUID(uuid=table.metadata.table_uuid),
            AssertRefSnapshotId(ref="main", snapshot_id=current.snapshot_id if current else None),
        )
        with _translating_errors():
            answer = self._catalog.commit_table(table, unchanged, tuple(updates))
        table.metadata, table.metadata_location = answer.metadata, answer.metadata_location

    def _location(self, name: str) -> str:
        return self.store.url(lake.iceberg_prefix(name)).rstrip("/")


def _properties(url: str, home: Path) -> dict[str, str]:
    scheme, _, rest = url.partition("://")
    place, _, query = rest.partition("?")
    if scheme == "sqlite" and (not rest or place.startswith("/")):
        file = Path(place[1:]).resolve() if place[1:] else home / "state" / "iceberg.sqlite"
        with suppress(OSError):  # opening it will fail
            file.parent.mkdir(parents=True, exist_ok=True)
        return {"type": "sql", "uri": f"sqlite:///{file}"}
    if scheme in ("postgresql", "postgres"):
        return {"type": "sql", "uri": f"postgresql+psycopg2://{rest}"}
    if scheme == "glue":
        return dict(parse_qsl(query)) | {"type": "glue"} | ({"glue.region": place.strip("/")} if place else {})
    if scheme in ("http", "https"):
        return dict(parse_qsl(query)) | {"type": "rest", "uri": f"{scheme}://{place}"}
    raise InputError(
        "KDS_CDC_ICEBERG_CATALOG_URL must be sqlite://, sqlite:///file, postgresql://user@host/database, glue://"
        " or the https:// URL of a REST catalog."
    )


@contextmanager
def _translating_errors() -> Iterator[None]:
    """Each kind of catalog raises its own driver's errors, whose text can quote the login."""
    try:
        yield
    except KdsError:
        raise
    except CommitFailedException:
        raise ConflictError("Another writer has changed an Iceberg table during this commit.") from None
    except Exception as error:
        raise UnavailableError(
            f"Cannot use the Iceberg catalog: {type(error).__name__}. Check KDS_CDC_ICEBERG_CATALOG_URL, and that"
            f" the catalog is up and lets us create and change tables in `{NAMESPACE}`."
        ) from None
