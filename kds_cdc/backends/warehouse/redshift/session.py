"""What Redshift does its own way: locking, COPY, UNLOAD, types and keys."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from kds_cdc.backends.objects import ObjectStore
from kds_cdc.backends.warehouse import Result, Table, quote
from kds_cdc.backends.warehouse.bound_views import BoundViewsSession
from kds_cdc.backends.warehouse.redshift.connection import Connection
from kds_cdc.backends.warehouse.redshift.unloaded import unloaded_files
from kds_cdc.backends.warehouse.redshift.views import Views
from kds_cdc.catalog.batches import new_batch_id
from kds_cdc.catalog.column_types import ColumnType, Kind
from kds_cdc.catalog.lake import manifest_key
from kds_cdc.errors import InputError, KdsError, StatementError

MAX_TEXT_BYTES = 65_535
MUTEX = "kds_meta.writer_lock"
"""Writers lock this table in place of the real ones, because LOCK blocks readers too."""
_OUTGOING = "kds_outgoing"


class RedshiftSession(BoundViewsSession):
    has_users = True

    def __init__(self, connection: Connection, iam_role: str) -> None:
        self._connection, self._views = connection, Views(self)
        self._authorization = f"IAM_ROLE {iam_role if iam_role == 'default' else self.literal(iam_role)}"

    def execute(self, sql: str) -> None:
        self.query(sql)

    def query(self, sql: str) -> Result:
        return self._connection.run(sql)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self._connection.run("BEGIN")
        try:
            # First, because the next statement fixes the snapshot: it then holds all that the last writer committed.
            self.execute(f"LOCK {MUTEX}")
            yield
        except BaseException:
            with suppress(KdsError):
                self._connection.run("ROLLBACK")
            raise
        if self._connection.last_failed:
            self._connection.run("ROLLBACK")
            raise StatementError("Redshift rolled the transaction back, because one of its statements failed.")
        self._connection.run("COMMIT")

    def copy(self, table: Table, lake: ObjectStore, files: Mapping[str, int]) -> None:
        if not files:
            return
        # Without a manifest the path is a prefix, and without `mandatory` a missing file loads as no rows.
        entries = [
            {"url": _s3_url(lake, key), "mandatory": True, "meta": {"content_length": size}}
            for key, size in files.items()
        ]
        manifest = manifest_key(new_batch_id())
        lake.put({manifest: json.dumps({"entries": entries}).encode()})
        try:
            source = self.literal(lake.url(manifest))
            self.execute(f"COPY {table.name} FROM {source} {self._authorization} FORMAT AS PARQUET MANIFEST")
        except StatementError as error:
            from kds_cdc.backends.warehouse.redshift.copy_faults import find_fault

            fault = find_fault(table, lake, files)
            raise StatementError(f"COPY into {table.name} failed{f': {fault}' if fault else ''}. {error}") from None
        finally:
            with suppress(KdsError):  # A leftover manifest is harmless, and must not hide why the COPY failed.
                lake.delete([manifest])

    def unload(self, select: str, lake: ObjectStore, prefix: str, partition_by: Sequence[str]) -> dict[str, int]:
        target, columns = self.literal(_s3_url(lake, prefix)), ", ".join(partition_by)
        # Redshift refuses to partition by a constant, such as a batch id, but not by a table's column that holds one.
        self.execute(f"CREATE TEMP TABLE {_OUTGOING} AS {select}")
        try:
            partitions = self.rows(f"SELECT DISTINCT {columns} FROM {_OUTGOING}")
            if not partitions:
                return {}
            # In parallel, each of up to 128 slices would write a file of its own into each partition.
            # The prefix holds earlier exports. CLEANPATH could delete them; ALLOWOVERWRITE touches only our own names.
            self.execute(
                f"UNLOAD ('SELECT * FROM {_OUTGOING} ORDER BY {columns}') TO {target} {self._authorization}"
                f" FORMAT AS PARQUET PARTITION BY ({columns}) INCLUDE PARALLEL OFF MANIFEST VERBOSE ALLOWOVERWRITE"
            )
            return unloaded_files(lake, prefix, partition_by, partitions)
        finally:
            with suppress(KdsError):
                self.execute(f"DROP TABLE {_OUTGOING}")

    def change_type(self, table: str, column: str, new: ColumnType, value: str) -> None:
        spare = "_kds_retyped"
        self.execute(f"ALTER TABLE {table} ADD COLUMN {spare} {self.type_name(new)}")
        self.execute(f"UPDATE {table} SET {spare} = {value}")
        self.drop_column(table, column)
        self.execute(f"ALTER TABLE {table} RENAME COLUMN {spare} TO {quote(column)}")

    def type_name(self, type_: ColumnType) -> str:
        if type_.kind in (Kind.TEXT, Kind.UNKNOWN):
            return f"VARCHAR({text_bytes(type_)})"
        return super().type_name(type_)

    def table_options(self, table: Table) -> str:
        options = f" DISTKEY ({quote(table.distribution_key)})" if table.distribution_key else ""
        return options + (f" COMPOUND SORTKEY ({', '.join(map(quote, table.sort_key))})" if table.sort_key else "")

    def literal(self, text: str) -> str:
        return super().literal(text.replace("\\", "\\\\"))


def text_bytes(type_: ColumnType) -> int:
    return type_.precision or MAX_TEXT_BYTES


def _s3_url(lake: ObjectStore, key: str) -> str:
    url = lake.url(key)
    if not url.startswith("s3://"):
        raise InputError("Redshift loads from S3 only. Set KDS_CDC_LAKE_URL to an s3:// URL in its region.")
    return url
