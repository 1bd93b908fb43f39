"""The options for reading an extract, and the chunks of rows that every format's reader gives."""

from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

NULL_SPELLINGS = ("\\N", "NULL", "")
"""The spelling that is least likely to be real text comes first."""
CHUNK_ROWS = 20_000


@dataclass(frozen=True)
class CsvForm:
    """An option that is None is detected from the file. The file is refused if that is ambiguous."""

    null: str | None = None
    escapes: bool | None = None
    encoding: str | None = None
    date_order: str | None = None


class Chunk(NamedTuple):
    rows: pl.DataFrame
    """Every value as text, under the file's own headings."""
    strings: frozenset[str] = frozenset()
    """The columns that the file's format marks as text."""
    floats: frozenset[str] = frozenset()
    """The columns that it marks as floating-point numbers."""
