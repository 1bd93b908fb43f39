"""More rows than fit in memory, kept on disk in buckets so that all the rows of one key come back together."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from kds_cdc.errors import UnavailableError

BUCKET_ROWS = 20_000


class Spool:
    """Two spools with the same number of buckets put a key in the same bucket."""

    def __init__(self, folder: Path, buckets: int) -> None:
        self._folder, self.buckets = folder, buckets
        self._files: dict[int, list[Path]] = defaultdict(list)

    def add(self, rows: pl.DataFrame, key: str) -> None:
        numbered = rows.with_columns((rows[key].hash() % self.buckets).alias(" bucket"))
        for (bucket,), part in numbered.partition_by(" bucket", as_dict=True, include_key=False).items():
            files = self._files[int(bucket)]
            files.append(self._folder / f"{bucket}-{len(files)}.parquet")
            try:
                part.write_parquet(files[-1], compression="lz4", statistics=False)
            except OSError, pl.exceptions.ComputeError:
                raise UnavailableError(f"Cannot write to {self._folder}. Point TMPDIR at a disk with room.") from None

    def bucket(self, number: int) -> pl.DataFrame:
        """It has no columns if it has no rows."""
        parts = [pl.read_parquet(file, glob=False) for file in self._files[number]]
        return pl.concat(parts, how="diagonal") if parts else pl.DataFrame()

    def __iter__(self) -> Iterator[pl.DataFrame]:
        return (self.bucket(number) for number in range(self.buckets) if self._files[number])


@contextmanager
def spool(buckets: int) -> Iterator[Spool]:
    with TemporaryDirectory(prefix="kds-cdc-") as folder:
        yield Spool(Path(folder), buckets)


def buckets_for(rows: int) -> int:
    return rows // BUCKET_ROWS + 1
