"""`kds_cdc.scan`: the export as a Polars LazyFrame.

An export file is deleted when its day is replaced, so a frame holds no file names. It follows the pointers each time
it is collected.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from itertools import batched, groupby

import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from polars.io.plugins import register_io_source

from kds_cdc.backends import Backends
from kds_cdc.catalog.column_types import DATE, TEXT, Columns, ColumnType, Kind
from kds_cdc.debezium import frames
from kds_cdc.errors import InputError, KdsError, MissingObjectError
from kds_cdc.operations.sharing.published import REPAIR, Day, Published
from kds_cdc.settings import Settings
from kds_cdc.support.batching import within

_TENANTS_AT_ONCE = 50
_FILES_AT_ONCE = 64
_PARTITION_COLUMNS = pl.Schema({"tenant_id": pl.String(), "company_id": pl.String(), "dt": pl.Date()})
"""The columns that a file's key gives."""


def scan(
    table: str,
    tenants: str | Iterable[str] | None = None,
    since: date | str | None = None,
    until: date | str | None = None,
) -> pl.LazyFrame:
    """A curated table's exported rows, with their day as `dt`. Each is there once, also during a sweep or replay.

    `tenants` are ids or names, and all by default. `since` and `until` are days, and both are included. The settings
    are those of `kds-cdc`. The rows are read when the frame is collected, but its columns are those of now.
    """
    first, last = _day("since", since) or date.min, _day("until", until) or date.max
    if first > last:
        raise InputError(f"since ({first}) is after until ({last}).")
    settings = Settings.load()
    if not settings.state_url and not (settings.home / "state").is_dir():
        raise InputError(f"There is no installation in {settings.home}. Set KDS_CDC_HOME or KDS_CDC_STATE_URL.")
    backends, tables = Backends(settings), settings.catalog.curated
    if (curated := tables.get(table.removeprefix("curated."))) is None:
        raise InputError(f"{table[:80]!r} is not an exported table. Choose from: {', '.join(tables)}.")
    state = backends.state
    chosen = None if tenants is None else state.tenants.known([tenants] if isinstance(tenants, str) else tenants)
    described = curated.described(state.columns.of(curated.entity))
    columns = {name: TEXT if one.type.kind is Kind.UNKNOWN else one.type for name, one in described.items()}
    columns["dt"] = DATE

    def source(
        names: list[str] | None, predicate: pl.Expr | None, limit: int | None, _: int | None
    ) -> Iterator[pl.DataFrame]:
        # The limit counts rows before the filter, which then cannot be used to skip any.
        early, late = (predicate, None) if limit is None else (None, predicate)
        selected = names or list(columns)
        needed = {*selected, *(() if predicate is None else predicate.meta.root_names())}
        reader = _Reader(backends, {name: type_ for name, type_ in columns.items() if name in needed}, early)
        for rows in reader.frames(Published(backends, curated.name, first, last, reader.wanted), chosen):
            if limit is not None:
                rows, limit = rows.head(limit), max(limit - rows.height, 0)
            yield (rows if late is None else rows.filter(late)).select(selected)
            if limit == 0:
                return

    return register_io_source(source, schema={name: frames.dtype(type_) for name, type_ in columns.items()})


def _day(name: str, given: date | str | None) -> date | None:
    with suppress(ValueError):
        day = date.fromisoformat(given) if isinstance(given, str) else given
        if day is None or (isinstance(day, date) and not isinstance(day, datetime)):
            return day
    raise InputError(f'{name} must be a day: a date, or text like "2026-05-01". It is {given!r:.80}.')


class _Reader:
    """Reads the export for one `collect` of a frame."""

    def __init__(self, backends: Backends, columns: Columns, predicate: pl.Expr | None) -> None:
        self._backends, self._columns, self._predicate = backends, columns, predicate
        self._conditions = [] if predicate is None else _conjuncts(predicate)

    def frames(self, published: Published, chosen: Sequence[str] | None) -> Iterator[pl.DataFrame]:
        everyone = self._backends.state.tenants.all()
        tenants = [everyone[one] for one in (everyone if chosen is None else chosen) if one in everyone]
        partitions = _partitions([Day(tenant, date.min) for tenant in tenants]).drop("dt")
        for group in batched(self._matching(partitions), _TENANTS_AT_ONCE, strict=False):
            files = published.files([tenants[n].tenant_id for n in group])
            by_tenant = [dict(own) for _, own in groupby(files.items(), lambda file: file[1].tenant)]
            for some in within(by_tenant, _FILES_AT_ONCE, len):
                yield from self._whole_tenants(published, {key: day for own in some for key, day in own.items()})

    def wanted(self, days: list[Day]) -> list[Day]:
        return [days[n] for n in self._matching(_partitions(days))]

    def _matching(self, partitions: pl.DataFrame) -> list[int]:
        """The numbers of the rows that pass those conditions of the filter which need no other column."""
        known = [one for one in self._conditions if set(one.meta.root_names()) <= set(partitions.columns)]
        return partitions.with_row_index().filter(pl.lit(value=True), *known)["index"].to_list()

    def _whole_tenants(self, published: Published, files: dict[str, Day]) -> list[pl.DataFrame]:
        """The rows of these files. If one has been replaced meanwhile, the pointers are read again first."""
        tenant_ids = {day.tenant.tenant_id for day in files.values()}
        read: dict[tuple[str, ...], pl.DataFrame] = {}
        while True:
            pieces = list(batched(files, _FILES_AT_ONCE, strict=False))
            try:
                for keys in (keys for keys in pieces if keys not in read):
                    read[keys] = self._rows({key: files[key] for key in keys})
                return [read[keys] for keys in pieces]
            except MissingObjectError as error:
                tried, files = files, published.files(tenant_ids)
                if files == tried:
                    raise MissingObjectError(f"{error}, though a pointer names it. {REPAIR}") from None

    def _rows(self, files: dict[str, Day]) -> pl.DataFrame:
        tables = list(map(self._decoded, files, self._backends.lake.get(list(files)), strict=True))
        counts = pl.Series([table.num_rows for table in tables])
        rows = _partitions(list(files.values()))[
            pl.int_range(len(files), eager=True).repeat_by(counts).explode().drop_nulls()
        ]
        if stored := {name: type_ for name, type_ in self._columns.items() if name not in _PARTITION_COLUMNS}:
            alike = (list(same) for _, same in groupby(tables, lambda table: table.schema))
            rows = rows.hstack(pl.concat(_conformed(same, stored) for same in alike))
        rows = rows.select(list(self._columns))
        return rows if self._predicate is None else rows.filter(self._predicate)

    def _decoded(self, key: str, data: bytes) -> pa.Table:
        wanted = {name.lower() for name in self._columns} - set(_PARTITION_COLUMNS)
        try:
            file = pq.ParquetFile(pa.BufferReader(data), coerce_int96_timestamp_unit="us")
            return file.read([name for name in file.schema.names if name.lower() in wanted], use_threads=False)
        except pa.ArrowException, OSError:
            raise KdsError(f"{self._backends.lake.url(key)} is damaged. {REPAIR}") from None


def _partitions(days: Sequence[Day]) -> pl.DataFrame:
    rows = [(day.tenant.tenant_id, day.tenant.company_id, day.dt) for day in days]
    return pl.DataFrame(rows, _PARTITION_COLUMNS, orient="row")


def _conjuncts(predicate: pl.Expr) -> list[pl.Expr]:
    inputs = predicate.meta.pop()
    if len(inputs) == 2 and (inputs[1] & inputs[0]).meta.eq(predicate):
        return [part for one in inputs for part in _conjuncts(one)]
    return [predicate]


def _conformed(tables: Sequence[pa.Table], columns: Columns) -> pl.DataFrame:
    """Tables of one schema, cast to `columns`. A file may predate a column or its type, and Redshift lowers names."""
    table = pa.concat_tables(tables).combine_chunks()
    found = {name.lower(): pl.Series(table[name]) for name in table.column_names}
    absent = pl.Series([None] * sum(one.num_rows for one in tables))
    return pl.DataFrame(
        [_widened(found.get(name.lower(), absent).alias(name), type_) for name, type_ in columns.items()]
    )


def _widened(values: pl.Series, type_: ColumnType) -> pl.Series:
    if values.dtype == frames.dtype(type_):
        return values
    if values.null_count() == len(values):
        return pl.Series(values.name, [], frames.dtype(type_)).clear(len(values))
    with suppress(pl.exceptions.PolarsError):
        widened = frames.widen(values, type_)
        if type_.kind is Kind.TEXT or values.dtype == pl.Boolean or widened.cast(values.dtype).equals(values):
            return widened
    raise KdsError(
        f"The export has values of {values.name} that are no {type_}: its type has changed. Call `scan` again."
    )
