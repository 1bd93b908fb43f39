"""Where messages are decoded: in this process or, for a backlog, in a worker process for each further core.

Threads would not do. Decoding holds the interpreter's lock, which every other thread needs after each system call.
Nor would `ProcessPoolExecutor`. It waits for ever if a process is killed while sending a result, and it runs the
caller's main script a second time.
"""

import gc
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from itertools import islice
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import Any

from kds_cdc.backends import Backends, machine
from kds_cdc.errors import KdsError, UnavailableError, describe

_MOST_SHARES = 2
"""Two workers land messages faster than promotion takes them, and each holds a whole JSON document in memory."""
WORTHWHILE_BYTES = 64 << 20
"""With less than this to decode, starting the workers takes longer than it saves."""
_ENVIRONMENT = {
    "POLARS_MAX_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_TRIM_THRESHOLD_": str(16 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "_RJEM_MALLOC_CONF": "narenas:1,dirty_decay_ms:1000",
}
"""Each worker has one core. The allocators keep freed memory, since the next batch needs as much."""
_open: ContextVar[Decoder | None] = ContextVar("decoder", default=None)


class Decoder:
    """Calls functions whose first argument is the back ends of the process that they run in."""

    def __init__(self, backends: Backends, workers: Sequence[Connection] = ()) -> None:
        self._backends, self.workers = backends, workers
        self._idle: SimpleQueue[Connection] = SimpleQueue()
        for worker in workers:
            self._idle.put(worker)

    def call[T](self, function: Callable[..., T], *arguments: Any) -> T:
        """Any number of threads may call at once."""
        if not self.workers:
            return function(self._backends, *arguments)
        worker = self._idle.get()
        try:
            result: T
            (result,) = _ask(worker, _once, function, *arguments)
        finally:
            self._idle.put(worker)
        return result

    def share_out[T](self, function: Callable[..., Iterable[T]], *arguments: Any) -> Iterator[T]:
        """The function is also given `n` and `count`, and yields result `n` and every `count`-th after it.

        The workers start at once, and run ahead of the reader. Read to the end before the next call.
        """
        if not self.workers:
            return iter(function(self._backends, *arguments, 0, 1))
        workers = self.workers[:_MOST_SHARES]
        return _in_turn(deque(_ask(one, function, *arguments, n, len(workers)) for n, one in enumerate(workers)))


def worker_count() -> int:
    """One core is the main process's."""
    return max(machine.cores() - 1, 1)


@contextmanager
def for_bytes(backends: Backends, size: int) -> Iterator[Decoder]:
    """The decoder for this much input. Within another such block, a backlog uses that one's workers."""
    if size <= WORTHWHILE_BYTES:
        yield Decoder(backends)
    elif known := _open.get():
        yield known
    else:
        with ExitStack() as stack:
            decoder = Decoder(backends, [stack.enter_context(_worker(backends)) for _ in range(worker_count())])
            stack.callback(_open.reset, _open.set(decoder))
            yield decoder


@contextmanager
def _worker(backends: Backends) -> Iterator[Connection]:
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
            stdin=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
            env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            process_group=0,  # Ctrl-C reaches only the main process, which decides what it does
        )
    with ours, process:
        try:
            with _watched(ours):
                ours.send(backends.settings)
            yield ours
        finally:
            process.kill()  # whatever it is still doing is no longer wanted, and can take seconds
            process.wait()


def _ask(worker: Connection, function: Callable[..., Any], *arguments: Any) -> Iterator[Any]:
    with _watched(worker):
        worker.send((function, arguments))
    return _results(worker)


def _in_turn[T](streams: deque[Iterator[T]]) -> Iterator[T]:
    while streams:
        for result in islice(stream := streams.popleft(), 1):
            yield result
            streams.append(stream)


def _once[T](backends: Backends, function: Callable[..., T], *arguments: Any) -> list[T]:
    return [function(backends, *arguments)]


def _results(worker: Connection) -> Iterator[Any]:
    while True:
        with _watched(worker):
            is_result, value = worker.recv()
        if is_result:
            yield value
        elif value is None:
            return
        else:
            raise value


@contextmanager
def _watched(worker: Connection) -> Iterator[None]:
    try:
        yield
    except EOFError, OSError:
        raise UnavailableError("A process that decodes messages has been killed. Repeat the command.") from None
    except BaseException:
        worker.close()  # or the next call would take the rest of this answer for its own
        raise


def _serve(main: Connection) -> None:
    """A worker. It answers a request with `(True, result)` for each result, then `(False, error or None)`."""
    threading.Thread(target=_end_with_main, daemon=True).start()
    gc.disable()  # each collection would walk a batch's objects again
    backends = Backends(main.recv())
    while True:
        function, arguments = main.recv()
        try:
            for result in function(backends, *arguments):
                main.send((True, result))
                del result
                gc.collect(1)  # only what is new since the last result
        except Exception as error:  # another error's text could quote a row
            main.send((False, error if isinstance(error, KdsError) else KdsError(describe(error))))
        else:
            main.send((False, None))
        gc.collect()
        gc.freeze()


def _end_with_main() -> None:
    """Nothing is written to standard input, which closes when the main process ends."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
