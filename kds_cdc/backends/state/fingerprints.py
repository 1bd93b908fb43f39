"""Which archived segments mention a guid, in eight bytes for each. Without this, every new row would read them all.

An entry is 44 bits of the guid's hash, then 20 of the segment's number. A run is a sorted list of entries, cut into
small pages by their first bits, so that a search reads one page of each run. Each segment brings a run, and runs of
like size are merged, so there are only a handful.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import polars as pl
import pyarrow as pa
from sqlalchemy import ColumnElement, delete, exists, func, insert, select
from xxhash import xxh3_64_intdigest

from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.tables import fingerprint_pages, fingerprint_runs
from kds_cdc.errors import ConflictError

_SEGMENTS = 1 << 20
_PAGE_BITS = 5
"""A page has 16 to 32 entries, on average."""
_PAGES_PER_RUN = 1 << 36
_MERGED_AT_ONCE_BITS = 19
_SEARCHED_AT_ONCE = 20_000
_SIZE_RATIO = 4
_page = fingerprint_pages.c


class Run(NamedTuple):
    id: int
    entries: int

    def page_ids(self, entries: pl.Series) -> pl.Series:
        bits = max(self.entries.bit_length() - _PAGE_BITS, 1)
        return (entries // (1 << (64 - bits))).cast(pl.Int64) + self.id * _PAGES_PER_RUN


class Fingerprints:
    def __init__(self, database: Database) -> None:
        self._database = database

    def runs(self) -> list[Run]:
        """Oldest first."""
        return sorted(map(Run._make, self._database.rows(select(fingerprint_runs))))

    def segments(self, guids: pl.Series) -> set[int]:
        """The segments that mention one of the guids. A hash collision, which is rare, adds one that does not."""
        found, runs = set[int](), self.runs()
        for start in range(0, guids.len() if runs else 0, _SEARCHED_AT_ONCE):
            wanted = _entries(guids.slice(start, _SEARCHED_AT_ONCE), 0)
            ids = pl.concat(run.page_ids(wanted) for run in runs).unique().sort()
            entries = self._read(self._database.among(_page.id, ids.to_list()))
            found.update(entries.filter((entries - entries % _SEGMENTS).is_in(wanted.implode())) % _SEGMENTS)
        return found if not runs or runs == self.runs() else self.segments(guids)  # a merge has taken pages away

    def add(self, segment: int, guids: pl.Series) -> None:
        entries = _entries(guids.drop_nulls().unique(), segment)
        with self._database.transaction():
            run = self._fresh_run(entries.len())
            self._write(run, entries)
            self._database.execute(insert(fingerprint_runs), [run._asdict()])

    def write_merged(self) -> tuple[Sequence[Run], Run] | None:
        """Write the pages of a run that is to replace the newest ones, if that is due. No search sees it yet."""
        runs = self.runs()
        merged = runs[-1:]
        for run in reversed(runs[:-1]):
            if run.entries > _SIZE_RATIO * sum(one.entries for one in merged):
                break
            merged.append(run)
        if len(merged) < 2:
            return None
        new = self._fresh_run(sum(one.entries for one in merged))
        width = 1 << (64 - max(new.entries.bit_length() - _MERGED_AT_ONCE_BITS, 0))
        for low in range(0, 1 << 64, width):
            ends = pl.Series([low, low + width - 1], dtype=pl.UInt64)
            entries = pl.concat(self._read(_page.id.between(*run.page_ids(ends))) for run in merged)
            self._write(new, entries.filter(entries.is_between(ends[:1], ends[1:])))
        return merged, new

    def switch(self, old: Collection[Run], new: Run) -> None:
        written = select(func.sum(func.length(_page.entries))).where(_is_between(new.id, new.id + 1))
        with self._database.transaction():
            if self._database.scalars(written) != [8 * new.entries]:
                raise ConflictError("Another worker has given this merge up as abandoned.")
            self._database.execute(delete(fingerprint_runs).where(fingerprint_runs.c.id.in_([one.id for one in old])))
            self._database.execute(insert(fingerprint_runs), [new._asdict()])

    def delete_unused_pages(self) -> None:
        """Delete the pages of replaced runs, and of a merge that was interrupted."""
        ids = [run.id for run in self.runs()]
        for before, after in zip([0, *ids], [*ids, 1 << 26], strict=True):
            has_new_run = exists().where(fingerprint_runs.c.id > before, fingerprint_runs.c.id < after)
            unused = select(_page.id).where(_is_between(before + 1, after), ~has_new_run)
            some = _page.id.in_(unused.limit(_SEARCHED_AT_ONCE).correlate(None))
            while self._database.execute(delete(fingerprint_pages).where(some)):
                pass

    def _fresh_run(self, entries: int) -> Run:
        last = self._database.scalars(select(_page.id).order_by(_page.id.desc()).limit(1))
        return Run(sum(last) // _PAGES_PER_RUN + 1, entries)

    def _write(self, run: Run, entries: pl.Series) -> None:
        entries = entries.sort().rechunk()
        data, start, rows = entries.to_arrow().buffers()[1].to_pybytes() if entries.len() else b"", 0, []
        for count, page_id in run.page_ids(entries).rle().struct.unnest().iter_rows():
            rows.append({"id": page_id, "entries": data[start : (start := start + 8 * count)]})
        self._database.execute(insert(fingerprint_pages), rows)

    def _read(self, pages: ColumnElement[bool]) -> pl.Series:
        data = b"".join(self._database.scalars(select(_page.entries).where(pages)))
        return pl.Series(pa.Array.from_buffers(pa.uint64(), len(data) // 8, [None, pa.py_buffer(data)]))


def _is_between(first_run: int, end_run: int) -> ColumnElement[bool]:
    return (_page.id >= first_run * _PAGES_PER_RUN) & (_page.id < end_run * _PAGES_PER_RUN)


def _entries(guids: pl.Series, segment: int) -> pl.Series:
    hashes = pl.Series(list(map(xxh3_64_intdigest, guids.cast(pl.Binary).to_list())), dtype=pl.UInt64)
    return hashes - hashes % _SEGMENTS + segment
