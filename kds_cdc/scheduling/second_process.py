"""A second Python process, for decoding messages while the first one does everything else.

A thread would not do. While it decodes, every other thread waits for the interpreter after each system call.
"""

import gc
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from subprocess import PIPE
from typing import IO, Any, Concatenate, ParamSpec, TypeVar

from kds_cdc.backends import Backends
from kds_cdc.errors import KdsError, UnavailableError, describe

P = ParamSpec("P")
T = TypeVar("T")

WORTHWHILE_BYTES = 64 << 20
"""With less than this to decode, starting the process takes longer than it saves."""
_ENVIRONMENT = {
    "POLARS_MAX_THREADS": "1",
    # Each batch needs the memory that the last one freed. Giving it back in between costs a tenth of the time.
    "_RJEM_MALLOC_CONF": "narenas:1,dirty_decay_ms:5000",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
}
_running: ContextVar["SecondProcess | None"] = ContextVar("second_process", default=None)


class SecondProcess:
    def __init__(self, requests: IO[bytes], replies: IO[bytes]) -> None:
        self._requests, self._replies = requests, replies
        self._is_replying = False

    def run(
        self, function: Callable[Concatenate[Backends, P], Iterable[T]], *arguments: P.args, **named: P.kwargs
    ) -> Iterator[T]:
        """Start a call there, with its own back ends. Read all that it yields before the next."""
        if self._is_replying:  # this call would be given what is left of the last one's results
            raise UnavailableError("The process that decodes messages was not heard out. Repeat the command.")
        self._is_replying = True
        with suppress(BrokenPipeError):  # reading will say so
            _send(self._requests, (function, arguments, named))
        return self._results()

    def _results(self) -> Iterator[Any]:
        try:
            while (sent := pickle.load(self._replies)) is not None and not isinstance(sent, KdsError):
                yield sent
        except (EOFError, pickle.UnpicklingError):
            raise UnavailableError("The process that decodes messages has been killed. Repeat the command.") from None
        self._is_replying = False
        if sent is not None:
            raise sent


@contextmanager
def started(backends: Backends) -> Iterator[SecondProcess]:
    """Within another such block, it gives that one's process."""
    if running := _running.get():
        yield running
        return
    command = [sys.executable, "-P", "-m", __name__]
    environment = os.environ | _ENVIRONMENT
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, env=environment, start_new_session=True) as process:
        assert process.stdin and process.stdout
        token = _running.set(second := SecondProcess(process.stdin, process.stdout))
        try:
            _send(process.stdin, backends.settings)
            yield second
        finally:
            _running.reset(token)
            process.kill()
            with suppress(BrokenPipeError):
                process.stdin.close()


def _send(pipe: IO[bytes], value: object) -> None:
    pickle.dump(value, pipe)
    pipe.flush()


def _serve(requests: IO[bytes], replies: IO[bytes]) -> None:
    """Ends at its next read or write once the first process has gone."""
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    gc.disable()  # each collection would walk a batch's objects again
    backends = Backends(pickle.load(requests))
    with suppress(EOFError):
        while True:
            function, arguments, named = pickle.load(requests)
            gc.freeze()
            try:
                for result in function(backends, *arguments, **named):
                    _send(replies, result)
            except Exception as error:
                _send(replies, error if isinstance(error, KdsError) else KdsError(describe(error)))
            else:
                _send(replies, None)
            gc.collect()


if __name__ == "__main__":
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as pipe:
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # whatever a library prints must not pass for a reply
        _serve(sys.stdin.buffer, pipe)
