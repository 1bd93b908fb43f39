"""CSV and TSV, as MySQL's tools and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from tempfile import NamedTemporaryFile

import polars as pl
import pyarrow as pa
from pyarrow import csv as arrow_csv

from kds_cdc.errors import InputError
from kds_cdc.operations.proof.formats.form import CHUNK_ROWS, NULL_SPELLINGS, Chunk, CsvForm

MAX_ROW_BYTES = 4 << 20
MAX_TITLE_ROWS = 50

_DELIMITERS = ",;\t|"
_ESCAPES = {"\\0": "\0", "\\b": "\b", "\\n": "\n", "\\r": "\r", "\\t": "\t", "\\Z": "\x1a", "\\\\": "\\"}
_ESCAPE = re.compile(r"\\.", re.DOTALL)
_FOR_THE_PARSER = {f"\\{character}" for character in f'{_DELIMITERS}"\r\n'}
_NUMBER_OR_DATE = r"^-?[0-9][-0-9.,/:TZ ]*$"


def plain_name(heading: str) -> str:
    """`Store Guid` stands for `store_guid`."""
    return re.sub(r"[ -]", "_", heading.strip().lower())


class Delimited:
    def __init__(self, path: Path, form: CsvForm, key_column: str) -> None:
        """The heading is the first row that names `key_column`."""
        self._path, self._form, self._key_column = path, form, key_column
        with path.open("rb") as file:
            self._encoding = form.encoding or json.detect_encoding(file.read(4))
        self.delimiter, self._headings, self._lines_above = self._heading()
        self._is_escaped = self._has_escapes() if form.escapes is None else form.escapes
        self.null = form.null or ""
        """How the file spells NULL. It is known once `chunks` has begun."""

    def chunks(self) -> Iterator[Chunk]:
        with NamedTemporaryFile("w", encoding="utf-8", newline="", prefix="kds-cdc-") as body:
            for line in islice(self._lines(), self._lines_above, None):
                body.write(_for_the_parser(line) if self._is_escaped else line)
            body.write("\n")
            body.flush()
            if self._form.null is None:
                self.null = self._null_spelling(body.name)
            # Quotes set the text "NULL" apart from NULL, unless the tool quotes everything.
            tells_apart = any(one.has_nulls() for rows in self._parsed(body.name, [self.null]) for one in rows)
            for rows in self._parsed(body.name, [self.null]):
                if not tells_apart:
                    rows = rows.select(pl.all().replace(self.null, None))
                yield Chunk(rows.select(pl.all().str.replace_many(_ESCAPES)) if self._is_escaped else rows)

    def _lines(self) -> Iterator[str]:
        try:
            with self._path.open(encoding=self._encoding, newline="") as file:
                while line := file.readline(MAX_ROW_BYTES):
                    yield line
        except UnicodeError:
            advice = "Name its encoding, like --encoding cp1252 for Excel's plain CSV, or save it as CSV UTF-8."
            raise InputError(f"{self._path} is not {self._encoding} text. {advice}") from None
        except LookupError:
            raise InputError(f"{self._encoding!r} is not a known encoding.") from None

    def _heading(self) -> tuple[str, list[str], int]:
        for number, line in enumerate(islice(self._lines(), MAX_TITLE_ROWS), 1):
            for delimiter in _DELIMITERS:
                cells = next(csv.reader(io.StringIO(line[:100_000], None), delimiter=delimiter, skipinitialspace=True))
                if len(cells) > 1 and plain_name(self._key_column) in map(plain_name, cells):
                    if line.count(f"{delimiter} ") >= len(cells) - 1:
                        raise InputError(f"{self._path} has a blank after each delimiter. Save it without padding.")
                    return delimiter, [cell.strip() for cell in cells], number
        raise InputError(
            f"{self._path} has no heading with the column {self._key_column}. Save it with its column names."
        )

    def _has_escapes(self) -> bool:
        """False, or an error if the backslashes may be MySQL's escapes. Other tools write tabs and \\N too."""
        found = {escape for line in self._lines() for escape in _ESCAPE.findall(line)}
        could_be = (self.delimiter == "\t" or "\\N" in found) and found <= {"\\N", *_ESCAPES, *_FOR_THE_PARSER}
        if could_be and (doubtful := found - {"\\N"}):
            raise InputError(
                f"{self._path} has backslashes, like {min(doubtful).strip()}, that may be escapes or text. Give"
                " --escapes if `mysql --batch`, INTO OUTFILE or MySQL Shell wrote it, and otherwise --no-escapes."
            )
        return False

    def _null_spelling(self, body: str) -> str:
        """How the file spells NULL, going by the columns of numbers, dates, guids or only NULLs, which hold no text."""
        seen: dict[str, set[str]] = {}
        has_text = set()
        for rows in self._parsed(body, []):
            for one in rows:
                is_spelling = one.is_in(NULL_SPELLINGS)
                seen.setdefault(one.name, set()).update(one.filter(is_spelling).unique())
                if not one.name.lower().endswith("guid") and not (is_spelling | _is_typed(one)).all():
                    has_text.add(one.name)
        anywhere = {spelling for found in seen.values() for spelling in found}
        certain = {spelling for name, found in seen.items() if name not in has_text for spelling in found}
        candidates = certain or anywhere
        if not certain and len(candidates) > 1:
            raise InputError(
                f"{self._path} has several of NULL, \\N and empty cells. Say which is no value, like --null NULL."
            )
        return next((spelling for spelling in NULL_SPELLINGS if spelling in candidates), "")

    def _parsed(self, body: str, nulls: Sequence[str]) -> Iterator[pl.DataFrame]:
        places = [str(place) for place in range(len(self._headings))]
        named = {place: heading for place, heading in zip(places, self._headings, strict=True) if heading}
        if len(set(named.values())) < len(named):
            raise InputError(f"{self._path} has two columns with one heading. Keep one.")
        with self._uneven_rows() as on_uneven:
            batches = arrow_csv.open_csv(
                body,
                arrow_csv.ReadOptions(column_names=places, block_size=MAX_ROW_BYTES, use_threads=False),
                arrow_csv.ParseOptions(
                    delimiter=self.delimiter,
                    quote_char=False if self._is_escaped and self.delimiter == "\t" else '"',
                    escape_char="\\" if self._is_escaped else False,
                    newlines_in_values=True,
                    invalid_row_handler=on_uneven,
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(places, pa.string()),
                    null_values=list(nulls),
                    strings_can_be_null=True,
                    quoted_strings_can_be_null=False,
                ),
            )
            for batch in batches:
                rows = pl.DataFrame(batch).select(list(named))
                is_blank = pl.all_horizontal(pl.all().fill_null("").str.strip_chars() == "")
                is_heading = pl.all_horizontal(pl.col(place).eq_missing(name) for place, name in named.items())
                yield from rows.filter(~is_blank & ~is_heading).rename(named).iter_slices(CHUNK_ROWS)

    @contextmanager
    def _uneven_rows(self) -> Iterator[object]:
        """Gives the parser's handler for rows of the wrong length, and replaces Arrow's error, which quotes the row."""
        fault = f"a row is over {MAX_ROW_BYTES >> 20} MiB, or a quotation mark is never closed"

        def on_uneven(row: arrow_csv.InvalidRow) -> str:
            nonlocal fault
            if not row.text.strip(f'{self.delimiter}" \t\r\n'):
                return "skip"
            fault = f"row {row.number} has {row.actual_columns} cells under {row.expected_columns} headings"
            return "error"

        try:
            yield on_uneven
        except pa.ArrowInvalid:
            advice = "Check that the file is whole, and that text is quoted. For MySQL's backslashes, give --escapes."
            raise InputError(f"{self._path}: {fault}. {advice}") from None


def _is_typed(cells: pl.Series) -> pl.Series:
    return cells.str.contains(_NUMBER_OR_DATE)


def _for_the_parser(line: str) -> str:
    """MySQL leaves a carriage return in a value as it is, where the parser would end the row."""
    return _ESCAPE.sub(_doubled_backslashes, f"{line[:-1]}\\r" if line.endswith("\r") else line)


def _doubled_backslashes(escape: re.Match[str]) -> str:
    """Arrow only drops an escape's backslash. That suits delimiters and quotes. The others are decoded after it."""
    return escape[0].replace("\\", "\\\\") if escape[0] in _ESCAPES or escape[0] == "\\N" else escape[0]
