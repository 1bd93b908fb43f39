"""Landing files, for a sweep to take as they arrive."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Batch, Failures, Observer
from kds_cdc.catalog.messages import Origin
from kds_cdc.scheduling import decoder

_GZIP_RATIO = 20
_OF_THIS_PROCESS = ("/dev/stdin", "/dev/fd/", "/proc/")

Written = Iterator[tuple[Batch, int]]
"""Landing objects that are still to be registered, each with how many more bytes of the files have been read."""


@contextmanager
def writing(backends: Backends, paths: Sequence[Path]) -> Iterator[Written]:
    """Start to land the files. Call it early: the workers need none of this process's slow imports."""
    # Standard input and pipes stay with the process that was given them.
    files = [path for path in paths if path.is_file() and not str(path).startswith(_OF_THIS_PROCESS)]
    size = sum(path.stat().st_size * (_GZIP_RATIO if path.suffix == ".gz" else 1) for path in files)
    with decoder.for_bytes(backends, size if len(files) == len(paths) else 0) as chosen:
        yield chosen.share_out(_write, paths)


def ingest(backends: Backends, written: Written, observer: Observer, on_progress: Callable[[int], None]) -> Failures:
    """Returns the tenants that failed. If a file proves to be bad, what came before the fault stays pending."""
    from kds_cdc.scheduling.sweep import sweep

    def arriving() -> Iterator[Batch]:
        for batch, progress in written:
            backends.state.landing.register(batch, Origin.FILE)
            observer([batch])
            on_progress(progress)
            yield batch

    return sweep(backends, observer, arriving=arriving())


def _write(backends: Backends, paths: Sequence[Path], n: int, count: int) -> Written:
    """Every worker reads all the lines, which is a sixth of the work, and decodes its own batches of them."""
    from kds_cdc.backends.queue.files import read_messages
    from kds_cdc.layers.landing_raw import landing

    read: list[int] = []
    for number, messages in enumerate(one for path in paths for one in read_messages(path, read.append)):
        if number % count == n:
            yield landing.write(backends, messages), sum(read)
        read.clear()
