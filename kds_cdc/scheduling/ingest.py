"""Files straight through to the export.

Large files are landed by a second process, while the first one promotes what has landed so far.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Batch, Failures, Observer
from kds_cdc.catalog.messages import Origin
from kds_cdc.scheduling import second_process

_GZIP_RATIO = 20

Written = Iterator[tuple[Batch, int]]
"""Landing objects that are still to be registered, each with how many more bytes of the files have been read."""


@contextmanager
def writing(backends: Backends, paths: Sequence[Path]) -> Iterator[Written]:
    """Start to land the files. Call it early: the second process needs none of the first one's slow imports."""
    # Standard input and pipes stay with the process that was given them.
    files = [path for path in paths if path.is_file() and path.parts[1:2] not in (("dev",), ("proc",))]
    size = sum(path.stat().st_size * (_GZIP_RATIO if path.suffix == ".gz" else 1) for path in files)
    if len(files) < len(paths) or size < second_process.WORTHWHILE_BYTES:
        yield _write(backends, paths)
        return
    with second_process.started(backends) as second:
        yield second.run(_write, paths)


def ingest(backends: Backends, written: Written, observer: Observer, on_progress: Callable[[int], None]) -> Failures:
    """Returns the tenants that failed. If a file proves to be bad, what came before the fault stays pending."""
    from kds_cdc.layers.tenant_raw.inputs import size_of
    from kds_cdc.layers.tenant_raw.promotion import promote
    from kds_cdc.scheduling.sweep import sweep

    full = backends.settings.batch_bytes
    unpromoted, limit = 0, full // 2  # an early first pass gives the second core work sooner
    for batch, progress in written:
        if unpromoted + size_of(batch) > limit:
            promote(backends, observer, wait=False)
            unpromoted, limit = 0, full
        backends.state.landing.register(batch, Origin.FILE)
        unpromoted += size_of(batch)
        observer([batch])
        on_progress(progress)
    return sweep(backends, observer)


def _write(backends: Backends, paths: Sequence[Path]) -> Written:
    from kds_cdc.backends.queue.files import read_messages
    from kds_cdc.layers.landing_raw import landing

    read: list[int] = []
    for path in paths:
        for messages in read_messages(path, read.append):
            yield landing.write(backends, messages), sum(read)
            read.clear()
