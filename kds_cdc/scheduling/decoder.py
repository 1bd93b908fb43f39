"""Where messages are decoded: in this process or, for a backlog, in a second one.

A thread would not do. Decoding holds the interpreter's lock, which every other thread needs after each system call.
"""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any, TypeVar

from kds_cdc.backends import Backends
from kds_cdc.errors import KdsError, UnavailableError, describe
from kds_cdc.settings import Settings

T = TypeVar("T")

WORTHWHILE_BYTES = 64 << 20
"""With less than this to decode, starting the process takes longer than it saves."""
_STEPS_AHEAD = 256
_ENVIRONMENT = {"POLARS_MAX_THREADS": "1", "_RJEM_MALLOC_CONF": "narenas:1,dirty_decay_ms:5000"}
"""One core is the first process's. Polars keeps freed memory for five seconds, since the next batch needs as much."""
_open: ContextVar["Decoder | None"] = ContextVar("decoder", default=None)


class Decoder:
    """Calls functions whose first argument is the back ends of the process that they run in."""

    def __init__(self, backends: Backends, pool: ProcessPoolExecutor | None = None) -> None:
        self._backends, self._pool = backends, pool
        self.runs_beside = pool is not None

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        if self._pool is None:
            return function(self._backends, *arguments)
        with _watched():
            return self._pool.submit(_Worker.call, function, *arguments).result()

    def iterate(self, function: Callable[..., Iterable[T]], *arguments: Any) -> Iterator[T]:
        """The second process starts at once, and runs ahead of the reader."""
        if (pool := self._pool) is None:
            return iter(function(self._backends, *arguments))
        pool.submit(_Worker.start, function, *arguments)
        steps: deque[Future[T | None]] = deque(pool.submit(_Worker.step) for _ in range(_STEPS_AHEAD))

        def step() -> T | None:
            with _watched():
                steps.append(pool.submit(_Worker.step))
                return steps.popleft().result()

        return iter(step, None)


@contextmanager
def for_bytes(backends: Backends, size: int) -> Iterator[Decoder]:
    """Within another such block, a backlog uses that one's process."""
    if known := Decoder(backends) if size <= WORTHWHILE_BYTES else _open.get():
        yield known
        return
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _Worker.prepare, (backends.settings,))
    pid = pool.submit(os.getpid)
    token = _open.set(decoder := Decoder(backends, pool))
    try:
        yield decoder
    except BaseException:
        if pid.done() and not pid.exception():  # what it is doing is no longer wanted, and can take seconds
            with suppress(ProcessLookupError):
                os.kill(pid.result(), signal.SIGKILL)
        raise
    finally:
        _open.reset(token)
        pool.shutdown(cancel_futures=True)


@contextmanager
def _watched() -> Iterator[None]:
    try:
        yield
    except BrokenProcessPool:
        raise UnavailableError("The process that decodes messages has been killed. Repeat the command.") from None


class _Worker:
    """The second process's side."""

    backends: Backends
    results: Iterator[Any]

    @classmethod
    def prepare(cls, settings: Settings) -> None:
        os.environ.update(_ENVIRONMENT)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the first process decides what Ctrl-C does
        threading.Thread(target=cls._end_with_parent, daemon=True).start()
        gc.disable()  # each collection would walk a batch's objects again
        cls.backends = Backends(settings)

    @staticmethod
    def _end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    @classmethod
    def call(cls, function: Callable[..., T], *arguments: Any) -> T:
        gc.collect()
        gc.freeze()
        try:
            return function(cls.backends, *arguments)
        except Exception as error:  # another error's text could quote a row
            raise (error if isinstance(error, KdsError) else KdsError(describe(error))) from None

    @classmethod
    def start(cls, function: Callable[..., Iterable[Any]], *arguments: Any) -> None:
        cls.results = iter(function(cls.backends, *arguments))

    @classmethod
    def step(cls) -> Any:
        return cls.call(lambda backends: next(cls.results, None))
