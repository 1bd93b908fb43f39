"""Where messages are decoded: in this process or, for a backlog, in a second one.

A thread would not do. Decoding holds the interpreter's lock, which every other thread needs after each system call.
Nor would `ProcessPoolExecutor`. It waits for ever if its process is killed while sending a result, and it runs the
caller's main script a second time.
"""

import gc
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from multiprocessing.connection import Connection, Pipe
from typing import Any, TypeVar

from kds_cdc.backends import Backends
from kds_cdc.errors import KdsError, UnavailableError, describe

T = TypeVar("T")

WORTHWHILE_BYTES = 64 << 20
"""With less than this to decode, starting the process takes longer than it saves."""
_ENVIRONMENT = {
    "POLARS_MAX_THREADS": "1",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "_RJEM_MALLOC_CONF": "narenas:1,dirty_decay_ms:5000",
}
"""One core is the first process's. The allocators keep freed memory, since the next batch needs as much."""
_open: ContextVar["Decoder | None"] = ContextVar("decoder", default=None)


class Decoder:
    """Calls functions whose first argument is the back ends of the process that they run in, one at a time."""

    def __init__(self, backends: Backends, second: Connection | None = None) -> None:
        self._backends, self._second = backends, second
        self.runs_beside = second is not None

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        results: Iterator[T] = self.iterate(_once, function, *arguments)
        (result,) = results
        return result

    def iterate(self, function: Callable[..., Iterable[T]], *arguments: Any) -> Iterator[T]:
        """The second process starts at once, and runs ahead of the reader. Read to the end before the next call."""
        if self._second is None:
            return iter(function(self._backends, *arguments))
        with _watched(self._second):
            self._second.send((function, arguments))
        return _results(self._second)


@contextmanager
def for_bytes(backends: Backends, size: int) -> Iterator[Decoder]:
    """The decoder for this much input. Within another such block, a backlog uses that one's process."""
    if known := Decoder(backends) if size <= WORTHWHILE_BYTES else _open.get():
        yield known
        return
    ours, theirs = Pipe()
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
            stdin=subprocess.PIPE,
            pass_fds=[theirs.fileno()],
            env=os.environ | _ENVIRONMENT | {"PYTHONPATH": os.pathsep.join(map(str, sys.path))},
            process_group=0,  # Ctrl-C reaches only the first process, which decides what it does
        )
    with ours, process:
        token = _open.set(decoder := Decoder(backends, ours))
        try:
            with _watched(ours):
                ours.send(backends.settings)
            yield decoder
        finally:
            process.kill()  # whatever it is still doing is no longer wanted, and can take seconds
            process.wait()
            _open.reset(token)


def _once(backends: Backends, function: Callable[..., T], *arguments: Any) -> list[T]:
    return [function(backends, *arguments)]


def _results(second: Connection) -> Iterator[Any]:
    while True:
        with _watched(second):
            is_result, value = second.recv()
        if is_result:
            yield value
        elif value is None:
            return
        else:
            raise value


@contextmanager
def _watched(second: Connection) -> Iterator[None]:
    try:
        yield
    except (EOFError, OSError):
        raise UnavailableError("The process that decodes messages has been killed. Repeat the command.") from None
    except BaseException:
        second.close()  # or the next call would take the rest of this answer for its own
        raise


def _serve(first: Connection) -> None:
    """The second process. It answers a request with `(True, result)` for each result, then `(False, error or None)`."""
    threading.Thread(target=_end_with_first, daemon=True).start()
    gc.disable()  # each collection would walk a batch's objects again
    backends = Backends(first.recv())
    while True:
        function, arguments = first.recv()
        try:
            for result in function(backends, *arguments):
                first.send((True, result))
                del result
                gc.collect(1)  # only what is new since the last result
        except Exception as error:  # another error's text could quote a row
            first.send((False, error if isinstance(error, KdsError) else KdsError(describe(error))))
        else:
            first.send((False, None))
        gc.collect()
        gc.freeze()


def _end_with_first() -> None:
    """Nothing is written to standard input, which closes when the first process ends."""
    os.read(0, 1)
    os._exit(1)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        _serve(Connection(int(sys.argv[1])))
