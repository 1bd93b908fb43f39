"""Extracts of the source's tables: a folder with a file for each, named after the table."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from kds_cdc.backends import Backends
from kds_cdc.catalog.column_types import DOUBLE, TEXT, UNKNOWN, Columns, Kind
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.staging_columns import RENAMED
from kds_cdc.catalog.wire_types import NUMBER, UNTYPED, declared_type
from kds_cdc.debezium.keys import hexed, of_columns
from kds_cdc.debezium.shapes import MAX_COLUMNS
from kds_cdc.errors import InputError
from kds_cdc.operations.proof.formats import structured
from kds_cdc.operations.proof.formats.delimited import Delimited, plain_name
from kds_cdc.operations.proof.formats.form import Chunk, CsvForm
from kds_cdc.operations.proof.formats.values import Spelling, why_unfit
from kds_cdc.operations.proof.spool import Spool, buckets_for, spool

# Headings are trimmed, so no column has one of these names.
KEY = " key"
ROW = " row"

_BYTES_PER_ROW = {".ndjson": 400, ".jsonl": 400, ".csv": 150, ".tsv": 150, ".parquet": 40}
"""A low estimate of a row's size, by the file's suffix. It only sets the number of buckets."""


@dataclass
class Extract:
    entity: Entity
    path: Path
    spooled: Spool
    """The rows as text, with the lower-case key in `KEY` and the row number in `ROW`."""
    spelling: Spelling = field(default_factory=Spelling)
    null: str | None = None
    """How a CSV file spells NULL. Unless it is quoted, the same text cannot be told from NULL."""
    columns: Columns = field(default_factory=dict)
    """By name in lower case."""
    rows: int = 0

    def text(self, bucket: int) -> pl.DataFrame:
        """One row for each key, with every column."""
        empty = pl.DataFrame(schema={KEY: pl.String, ROW: pl.UInt32} | dict.fromkeys(self.columns, pl.String))
        rows = pl.concat([empty, self.spooled.bucket(bucket)], how="diagonal")
        if rows[KEY].n_unique() < rows.height:
            rows = rows.unique([KEY, *self.columns], keep="first", maintain_order=True)
            if not (twice := rows.filter(pl.col(KEY).is_duplicated()).sort(KEY, ROW)).is_empty():
                raise InputError(
                    f"{self.path}: rows {twice[ROW][0]} and {twice[ROW][1]} have one key and different values."
                    " Extract the table with a single query."
                )
        return rows

    def typed(self, text: pl.DataFrame, *, strict: bool) -> tuple[list[pl.Series], dict[str, pl.Series]]:
        """The columns, and which values of each do not fit its type. With `strict`, the first of those is an error."""
        columns, unfit = [], {}
        for name, type_ in self.columns.items():
            values, unfit[name] = self.spelling.typed(text[name], type_)
            columns.append(values)
            if strict and unfit[name].any():
                row, value = text.filter(unfit[name]).select(ROW, pl.nth(text.get_column_index(name))).sort(ROW).row(0)
                raise InputError(f"{self.path}, row {row}, column {name}: {why_unfit(value, type_)}.")
        return columns, unfit


def find(backends: Backends, folder: Path) -> dict[Entity, Path]:
    """Each table's file. Parents come first."""
    files = [path for path in sorted(folder.iterdir()) if path.suffix.lower() in _BYTES_PER_ROW and path.is_file()]
    found: dict[Entity, Path] = {}
    for entity in backends.catalog.entities.values():
        own = [path for path in files if path.stem.lower() == entity.name]
        if len(own) > 1:
            raise InputError(f"{folder} has both {own[0].name} and {own[1].name}. Keep one.")
        if own:
            found[entity] = own[0]
    if not found:
        names = ", ".join(backends.catalog.entities)
        raise InputError(f"{folder} has no extract. Name one of {names}, with .ndjson, .csv or .parquet.")
    return found


@contextmanager
def read(backends: Backends, entity: Entity, path: Path, form: CsvForm, other_rows: int = 0) -> Iterator[Extract]:
    """The whole file, on disk in buckets that also have room for `other_rows`."""
    known, suffix = _known_types(backends, entity), path.suffix.lower()
    with spool(buckets_for(max(other_rows, path.stat().st_size // _BYTES_PER_ROW[suffix]))) as spooled:
        extract = Extract(entity, path, spooled, Spelling(date_order=form.date_order))
        try:
            if suffix in (".csv", ".tsv"):
                file = Delimited(path, form, entity.key[0])
                extract.spelling = Spelling(file.delimiter != ",", form.date_order)
                _load(extract, file.chunks(), known)
                extract.null = file.null
            elif suffix == ".parquet":
                _load(extract, structured.parquet_chunks(path), known)
            else:
                _load(extract, structured.ndjson_chunks(path, form.encoding), known)
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror or 'it is damaged'}") from None
        yield extract


def source_columns(backends: Backends, entity: Entity) -> Columns:
    """The columns that the source has now, in lower case: by its newest schema block, or else all that it has shown."""
    if not (schemas := backends.state.columns.source_schemas(entity)):
        hashed = backends.catalog.rules.hashed
        staged = _staged(backends, entity)
        return {name: UNKNOWN if (entity.name, name) in hashed else type_ for name, type_ in staged.items()}
    return {
        name.lower(): (wire not in (UNTYPED.name, NUMBER.name) and declared_type(wire).column) or UNKNOWN
        for name, wire in schemas[-1].columns.items()
    }


def _staged(backends: Backends, entity: Entity) -> Columns:
    return {name.lower().removeprefix(RENAMED): type_ for name, type_ in backends.state.columns.of(entity).items()}


def _known_types(backends: Backends, entity: Entity) -> Columns:
    """The columns' types as far as known. Staging has a hashed column as text and lacks a dropped one."""
    rules, staged = backends.catalog.rules, _staged(backends, entity)
    known = source_columns(backends, entity)
    known |= {name: type_ for name, type_ in staged.items() if (entity.name, name) not in rules.hashed}
    known |= {name: wire.column or UNKNOWN for (table, name), wire in rules.declared.items() if table == entity.name}
    if entity.is_fixed:
        return known | dict.fromkeys(entity.guid_columns, TEXT)
    return dict.fromkeys(entity.guid_columns, UNKNOWN) | known


def _load(extract: Extract, chunks: Iterator[Chunk], known: Columns) -> None:
    """Spool the rows by key, and work out the type of each column that is not `known`."""
    for chunk in chunks:
        rows = _with_column_names(extract, chunk.rows, known)
        for heading, one in zip(chunk.rows.columns, rows, strict=True):
            if (type_ := known.get(one.name, UNKNOWN)).kind is Kind.UNKNOWN:
                is_string = heading in chunk.strings and one.name not in extract.entity.numbers
                type_ = DOUBLE if heading in chunk.floats else extract.spelling.inferred(one, is_string=is_string)
                if one.name in extract.entity.guid_columns and (type_ == DOUBLE or type_.scale):
                    type_ = TEXT  # an id like 12e34 or 1.10 is no number
                seen = extract.entity.widened({one.name: extract.columns.get(one.name, UNKNOWN)}, {one.name: type_})
                extract.columns |= seen
            else:
                extract.columns[one.name] = extract.spelling.widened(one, extract.columns.get(one.name, type_))
        if len(extract.columns) > MAX_COLUMNS:
            raise InputError(f"{extract.path} has more than {MAX_COLUMNS} columns.")
        rows = rows.with_row_index(ROW, extract.rows + 1)
        key = replace(extract, columns={name: extract.columns[name] for name in extract.entity.key})
        rows = rows.with_columns(of_columns(key.typed(rows, strict=True)[0]).alias(KEY))
        if not (keyless := rows.filter(rows[KEY].is_null())).is_empty():
            raise InputError(f"{extract.path}, row {keyless[ROW][0]}: there is no {' or '.join(extract.entity.key)}.")
        extract.spooled.add(rows, KEY)
        extract.rows += rows.height


def _with_column_names(extract: Extract, rows: pl.DataFrame, known: Columns) -> pl.DataFrame:
    """Headings match without regard to case, and `Store Guid` stands for a known `store_guid`."""
    names = [heading.strip().lower() for heading in rows.columns]
    names = [name if name in known or (bare := plain_name(name)) not in known else bare for name in names]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f"{extract.path} has the column {repeated[0]} twice. Keep one, in one spelling.")
    if absent := [name for name in extract.entity.key if name not in names]:
        raise InputError(f"{extract.path} has no column {absent[0]}. Extract the table with SELECT *.")
    named = (one.alias(name) for one, name in zip(rows, names, strict=True))
    return pl.DataFrame(hexed(one) if one.name in extract.entity.guid_columns else one for one in named)
