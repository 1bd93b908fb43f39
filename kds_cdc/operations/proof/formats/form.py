"""What a person may have to say about their CSV files, and what every reader of extracts gives."""

from dataclasses import dataclass
from typing import NamedTuple

import polars as pl

NULL_SPELLINGS = ("\\N", "NULL", "")
"""From the one that is least likely to be a value."""
CHUNK_ROWS = 20_000


@dataclass(frozen=True)
class CsvForm:
    """None leaves it to the file, which is refused if it does not tell."""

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
    """Those that it marks as floating-point numbers."""
