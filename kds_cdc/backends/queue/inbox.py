"""A folder as a queue: each file dropped into it is one delivery.

Nothing can prove that a writer has finished. So a file is left alone while there is any sign of one, and a landed
file is kept for a while, to be landed again should it still grow.
"""

import logging
import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from kds_cdc.backends.queue import Delivery, Queue, QueueFacts
from kds_cdc.backends.queue.documents import is_json
from kds_cdc.backends.queue.files import CutShortError, read_messages
from kds_cdc.catalog.batches import new_batch_id
from kds_cdc.catalog.messages import Messages
from kds_cdc.errors import InputError, UnavailableError

SETTLE_SECONDS = 1.0
"""A file must be unchanged for this long."""
CUT_SHORT_SECONDS = 300.0
"""A file that is empty, or ends in the middle of a message, must be unchanged for this long."""
KEEP_SECONDS = 86_400.0
"""A landed file is watched for this long."""

LANDED, REJECTED, REASON = ".landed", "rejected", ".reason.txt"
_REASONS_SHOWN = 20
_TEMPORARY_SUFFIXES = (".tmp", ".temp", ".part", ".partial", ".filepart", ".crdownload", ".download", ".swp", "~")

log = logging.getLogger(__name__)


class Inbox(Queue):
    receivers = 1

    def __init__(self, folder: Path) -> None:
        self.folder, self.url = folder.resolve(), str(folder)
        self._ready: deque[Path] = deque()
        self._open_for_writing: set[Path] = set()
        self._cut_short: set[str] = set()

    def receive(self, wait_seconds: int) -> Delivery | None:
        with _translating_errors(self.folder), ExitStack() as lock:
            (self.folder / LANDED).mkdir(parents=True, exist_ok=True)
            try:
                lock.enter_context(FileLock(self.folder / LANDED / ".lock", blocking=False, thread_local=False))
            except Timeout:
                return None
            if not self._ready:
                self._scan()
            while self._ready:
                path = self._ready.popleft()
                if (state := _state(path)) and self._is_whole(path, state):
                    return _File(self.folder, path, state, lock.pop_all())
        return None

    def is_empty(self) -> bool:
        """A file that is still being written does not count, since its writer may never finish."""
        with _translating_errors(self.folder):
            return all(path in self._open_for_writing or _state(path) in self._cut_short for path in self._files())

    def facts(self) -> QueueFacts:
        with _translating_errors(self.folder):
            settled = [_quiet_seconds(path) >= SETTLE_SECONDS for path in self._files()]
            rejected = sorted(path for path in (self.folder / REJECTED).glob("*") if not path.name.endswith(REASON))
            reasons = filter(Path.is_file, (Path(f"{path}{REASON}") for path in rejected[:_REASONS_SHOWN]))
            why = tuple(path.read_text("utf-8", errors="replace").strip() for path in reasons)
        in_flight = len(settled) - sum(settled)
        return QueueFacts(visible=sum(settled), in_flight=in_flight, rejected=len(rejected), rejections=why)

    def delete_copies(self) -> int:
        with _translating_errors(self.folder):
            return self._review_landed(0)

    def _scan(self) -> None:
        self._review_landed(KEEP_SECONDS)
        settled = [path for path in self._files() if _quiet_seconds(path) >= SETTLE_SECONDS]
        self._open_for_writing = _open_for_writing() if settled else set()
        self._ready.extend(path for path in settled if path not in self._open_for_writing)

    def _files(self) -> Iterator[Path]:
        for folder, subfolders, names in os.walk(self.folder):
            subfolders[:] = sorted(name for name in subfolders if _is_visible(name) and name != REJECTED)
            yield from filter(Path.is_file, (Path(folder, name) for name in sorted(names) if _is_visible(name)))

    def _is_whole(self, path: Path, state: str) -> bool:
        """Read the file through before any of it lands, and set it aside if it cannot be read."""
        quiet_seconds = _quiet_seconds(path)
        may_be_unfinished = quiet_seconds < CUT_SHORT_SECONDS
        if quiet_seconds < SETTLE_SECONDS or (may_be_unfinished and state in self._cut_short):
            return False
        try:
            last = deque((messages.bodies[-1] for messages in read_messages(path)), maxlen=1)
            if not may_be_unfinished or (last and (is_json(last[0]) or _has_an_end(path))):
                return True
        except InputError as error:
            if not (may_be_unfinished and isinstance(error, CutShortError)):
                if _state(path) == state:
                    self._reject(path, error)
                return False
        log.warning("%r looks unfinished, so it is left in the inbox for now", path.name)
        self._cut_short.add(state)
        return False

    def _reject(self, path: Path, error: InputError) -> None:
        target = self.folder / REJECTED / _fresh_name(path.name)
        target.parent.mkdir(exist_ok=True)
        path.rename(target)
        target.with_name(target.name + REASON).write_text(f"{error}\n", "utf-8")
        log.warning("Moved %r to %s, beside the reason", path.name, target.parent)

    def _review_landed(self, kept_seconds: float) -> int:
        """Put landed files that have changed back in the inbox, and delete the old ones. Returns how many it deleted.

        Another process may be doing the same.
        """
        deleted = 0
        for path in (self.folder / LANDED).glob("*_*_*"):
            landed_at, state, name = path.name.split("_", 2)
            if _state(path) not in (state, None):
                with suppress(FileNotFoundError):
                    path.rename(self.folder / _fresh_name(name))
            elif not kept_seconds or time.time() - int(landed_at) >= kept_seconds:
                path.unlink(missing_ok=True)
                deleted += 1
        return deleted


class _File(Delivery):
    def __init__(self, inbox: Path, path: Path, state: str, lock: ExitStack) -> None:
        self._inbox, self._path, self._state, self._lock = inbox, path, state, lock
        self._read_through = False

    def parts(self) -> Iterator[Messages]:
        # The file was readable a moment ago, so an error means that it has changed. The next receive checks it again.
        with suppress(InputError):
            for messages in read_messages(self._path):
                if _state(self._path) != self._state:
                    return
                yield messages
            self._read_through = True

    def acknowledge(self) -> int:
        with _translating_errors(self._inbox):
            if self._read_through and _state(self._path) == self._state:
                # The name records what was landed, so even a write between the check and the move is noticed.
                self._path.rename(self._inbox / LANDED / f"{int(time.time())}_{self._state}_{self._path.name[-40:]}")
        self.release()
        return 0

    def extend(self) -> None:
        """The lock does not expire."""

    def release(self) -> None:
        self._lock.close()


@contextmanager
def _translating_errors(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UnavailableError(f"Cannot use {error.filename or folder}: {error.strerror}") from error


def _is_visible(name: str) -> bool:
    return not name.startswith((".", "~")) and not name.lower().endswith(_TEMPORARY_SUFFIXES)


def _fresh_name(name: str) -> str:
    """A unique name, shortened to stay within the file system's limit."""
    return f"{new_batch_id()}-{name[-40:]}"


def _state(path: Path) -> str | None:
    """Changes whenever the contents do, but not with a move. None for a file that is gone."""
    try:
        stat = path.stat()
    except FileNotFoundError:
        return None
    return f"{stat.st_ino}-{stat.st_size}-{stat.st_mtime_ns}"


def _quiet_seconds(path: Path) -> float:
    """Seconds since its ctime, because copy tools backdate mtime. A file server's clock may run ahead."""
    try:
        return abs(time.time() - path.stat().st_ctime)
    except FileNotFoundError:
        return 0


def _has_an_end(path: Path) -> bool:
    """Whether the file is gzip or ends in a newline. If so, a broken last message was not merely cut short."""
    with path.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() == b"\n" or path.suffix == ".gz"


def _open_for_writing() -> set[Path]:
    """The files open for writing, except by other users or machines. Only Linux tells writers from readers."""
    files = (file for process in psutil.process_iter(["open_files"]) for file in process.info["open_files"] or ())
    return {Path(file.path) for file in files if getattr(file, "mode", "w") != "r"}
