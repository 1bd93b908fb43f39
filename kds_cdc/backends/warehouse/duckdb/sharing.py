"""A DuckDB file admits one process at a time. Processes take turns, and one process's threads share it."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from pathlib import Path

from duckdb import DuckDBPyConnection as Connection
from filelock import FileLock, Timeout

from kds_cdc.errors import UnavailableError

_POLL_SECONDS = 0.02
_A_YEAR = 365 * 86_400


@contextmanager
def locked(file: Path, stop: threading.Event | None = None) -> Iterator[None]:
    """Wait for the file's lock. Meanwhile a sign asks its holder to give way."""
    # Without a timeout, filelock refuses to wait for a lock that this thread took, though another will release it.
    lock = FileLock(file.with_name(f".{file.stem}.lock"), timeout=_A_YEAR, thread_local=False)
    sign = _waiting_sign(file)

    def renew_sign_or_stop() -> bool:
        sign.touch()
        return bool(stop and stop.is_set())

    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        if sign.exists():
            time.sleep(2 * _POLL_SECONDS)  # whoever is already waiting goes first
        lock.acquire(poll_interval=_POLL_SECONDS, cancel_check=renew_sign_or_stop)
        sign.unlink(missing_ok=True)
    except Timeout:
        raise UnavailableError(f"The run stopped while it waited for {file}.") from None
    except OSError as error:
        raise UnavailableError(f"Cannot use {file.parent}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


def _waiting_sign(file: Path) -> Path:
    """If its maker is killed, whoever takes the lock next removes it."""
    return file.with_name(f".{file.stem}.waiting")


class SharedDatabase:
    """Keeps one file open between sessions, since closing it writes a checkpoint and empties the cache.

    It is closed when a session fails, when another process or another file is waiting, and at the end of `kept`.
    """

    def __init__(self) -> None:
        self.transactions = threading.Lock()
        """The sessions take it for each transaction."""
        self._changed, self._stack = threading.Condition(), ExitStack()
        self._file: Path | None = None
        self._keepers = self._sessions = 0
        self._is_closing = False

    @contextmanager
    def kept(self) -> Iterator[None]:
        ended = threading.Event()
        threading.Thread(target=self._give_way, args=(ended,), name="duckdb-sharing", daemon=True).start()
        with self._changed:
            self._keepers += 1
        try:
            yield
        finally:
            ended.set()
            with self._changed:
                self._keepers -= 1
                self._close_if_idle(is_due=not self._keepers)

    @contextmanager
    def session(self, file: Path, open_: Callable[[], AbstractContextManager[Connection]]) -> Iterator[Connection]:
        with self._changed:
            self._is_closing |= bool(self._sessions) and file != self._file
            self._changed.wait_for(lambda: not self._sessions or (file == self._file and not self._is_closing))
            if file != self._file:
                self._close_if_idle(is_due=True)
                self._connection, self._file = self._stack.enter_context(open_()), file
            self._sessions += 1
        has_failed = True
        try:
            with closing(self._connection.cursor()) as own:  # its temporary tables end with it
                yield own
            has_failed = False
        finally:
            with self._changed:
                self._sessions -= 1
                self._close_if_idle(is_due=has_failed)

    def close_soon(self) -> None:
        """Have the next session open the file afresh."""
        with self._changed:
            self._close_if_idle(is_due=True)

    def _give_way(self, ended: threading.Event) -> None:
        while not ended.wait(_POLL_SECONDS):
            with self._changed:
                self._close_if_idle(is_due=self._file is not None and _waiting_sign(self._file).exists())

    def _close_if_idle(self, *, is_due: bool) -> None:
        """Once closing is due, no session begins until the last one has ended."""
        self._is_closing |= is_due
        if not self._sessions:
            self._changed.notify_all()
            if self._is_closing:
                self._file, self._is_closing = None, False
                self._stack.close()
