"""Drain a queue into landing. A message is acknowledged only after its landing object is durable and registered.

A FIFO group gives nothing more until its messages are deleted, so each receiver lands and acknowledges what it has
before it asks again. More receivers start while receives come back full, and each leaves when it has caught up.
The last one then pauses, since a long poll returns at the first message and each request and object costs money.
"""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_random_exponential

from kds_cdc.backends import Backends
from kds_cdc.backends.queue import EMPTY_NOTE, Delivery, Queue
from kds_cdc.catalog.batches import Batch, Observer, now
from kds_cdc.catalog.messages import Messages
from kds_cdc.errors import UnavailableError
from kds_cdc.layers.landing_raw import landing

POLL_SECONDS = 2
"""A long poll cannot be cancelled without stranding its messages, so this is also how long a stop can take."""
IDLE_SECONDS = 0.5
"""Between looks at a queue that has no long poll."""
PAUSES_PER_TICK, LONGEST_PAUSE_SECONDS = 30, 5
"""A pause is a small part of `batch_seconds`, for which its messages would wait in landing anyway."""
LINGER_SHARE = 0.03
"""Of a pause. With 16 groups it makes objects over twice as full (benchmarks/paced_queue.py)."""
GROWTH_SECONDS = 1
"""After a further receiver has found nothing, as with one group, only a backlog starts another for this long."""
BACK_OFF = wait_random_exponential(multiplier=0.2, max=20)
GIVE_UP_SECONDS = 60
"""How long a drain that is meant to finish waits for an outage to end."""
EMPTY_NOTE_SECONDS = 60
CONCURRENT_WRITES = 2
"""With eight groups, two writes at once land 10% faster than one, in 60% more objects (benchmarks/intake.py)."""

log = logging.getLogger(__name__)


@dataclass
class Drained:
    messages: int = 0
    objects: int = 0
    missing_group_id: int = 0
    missing_sequence_number: int = 0
    unacknowledged: int = 0
    """Landed, but their handles had expired. They will come again, as duplicates."""


def drain(
    backends: Backends,
    observer: Observer,
    *,
    queue: Queue | None = None,
    until_empty: bool = False,
    seconds: float | None = None,
    stop: threading.Event | None = None,
) -> Drained:
    """Land messages until the queue is empty, `seconds` have passed or `stop` is set, as asked.

    The observer is called from other threads, one call at a time. An outage is waited out; if it outlasts `seconds`,
    or a minute with `until_empty`, its `UnavailableError` is raised.
    """
    deadline = math.inf if seconds is None else time.monotonic() + seconds
    return _Drain(backends, observer, queue or backends.queue, until_empty, stop or threading.Event()).run(deadline)


class _SharedWrites:
    """Whatever arrives while a write lingers or the landing store is busy goes into one object."""

    def __init__(self, write: Callable[[Messages], Batch]) -> None:
        self._write = write
        self._lock = threading.Lock()
        self._turn = threading.Semaphore(CONCURRENT_WRITES)
        self._parts: list[Messages] = []
        self._written: Future[Batch] = Future()

    def land(self, messages: Messages, linger: float) -> Batch | None:
        """Returns once the messages are durable. Only the first caller of those who share a batch is given it."""
        with self._lock:
            parts, written, first = self._parts, self._written, not self._parts
            parts.append(messages)
        if first:
            time.sleep(linger)
            with self._turn:
                with self._lock:
                    self._parts, self._written = [], Future()
                try:
                    written.set_result(self._write(_joined(parts)))
                except BaseException as error:
                    written.set_exception(error)
        batch = written.result()
        return batch if first else None


def _joined(parts: Sequence[Messages]) -> Messages:
    if len(parts) == 1:
        return parts[0]
    bodies = [body for part in parts for body in part.bodies]
    return replace(parts[0], bodies=bodies, transport=[each for part in parts for each in part.transport or ()])


class _Drain:
    def __init__(
        self, backends: Backends, observer: Observer, queue: Queue, until_empty: bool, stop: threading.Event
    ) -> None:
        self._backends, self._observer, self._queue = backends, observer, queue
        self._until_empty, self._stop = until_empty, stop
        self._summary = Drained()
        self._writes = _SharedWrites(self._land)
        self._pool = ThreadPoolExecutor(queue.receivers, "intake")
        self._finishing = threading.Event()
        self._errors: list[BaseException] = []
        self._lock = threading.Lock()
        self._receivers = 1
        self._grow_at = self._note_at = 0.0
        pause = min(backends.settings.batch_seconds / PAUSES_PER_TICK, LONGEST_PAUSE_SECONDS)
        self._pause = 0 if until_empty else pause
        self._is_behind = False
        """Whether the last delivery was of a backlog, where only speed counts."""
        self._held: set[Delivery] = set()
        self._stalled: set[int] = set()
        """Threads that wait for landing to come back."""

    def run(self, deadline: float) -> Drained:
        """The calling thread keeps the time, and keeps held messages hidden."""
        with self._pool:
            self._pool.submit(self._work, first=True)
            try:
                while self._receivers:
                    if self._stop.is_set() or time.monotonic() >= deadline:
                        self._finishing.set()
                    for delivery in self._held.copy():
                        with suppress(UnavailableError):
                            delivery.extend()
                    time.sleep(0.05)
            finally:
                self._finishing.set()
        for error in self._errors:
            if not (self._stop.is_set() and isinstance(error, UnavailableError)):
                raise error
        return self._summary

    def _work(self, *, first: bool = False) -> None:
        try:
            if first:  # each receive counts towards the dead-letter queue, so none is made unless it can be landed
                self._patiently(lambda: landing.probe(self._backends))
            while not (self._finishing.is_set() or self._stop.is_set()):
                if self._stalled:
                    self._finishing.wait(IDLE_SECONDS)
                elif (rest := self._receive()) > 0:
                    if self._leave():
                        return
                    self._finishing.wait(rest)
                    self._grow_at = 0
        except BaseException as error:
            self._errors.append(error)
            self._finishing.set()
        with self._lock:
            self._receivers -= 1

    def _receive(self) -> float:
        """Land one delivery, if there is one. Returns how many seconds the queue can then be left alone."""
        asked_at, is_alone = time.monotonic(), self._receivers == 1
        # Several long polls take a freed group soonest. On a quiet queue, each would take just one message.
        wait = (1 if self._until_empty else POLL_SECONDS) if is_alone or self._is_behind else 0
        if delivery := self._patiently(lambda: self._queue.receive(wait)):
            self._held.add(delivery)
            self._is_behind = delivery.age >= 2 * self._pause
            if delivery.is_full:
                self._add_receiver()
            self._handle(delivery)
            # SQS can give a short receive from a backlog too. Its messages are old, so it causes no pause.
            return 0 if delivery.is_full else self._pause - delivery.age
        if not is_alone:
            self._grow_at = time.monotonic() + GROWTH_SECONDS
            return IDLE_SECONDS
        if not self._until_empty:
            self._note_if_empty()
        elif self._patiently(self._queue.is_empty):
            self._finishing.set()
        return asked_at + max(IDLE_SECONDS, self._pause) - time.monotonic()

    def _note_if_empty(self) -> None:
        """It lets `status` tell a drain that has had nothing to land from one that has stopped."""
        if self._queue is self._backends.queue and time.monotonic() >= self._note_at:
            self._note_at = time.monotonic() + EMPTY_NOTE_SECONDS
            with suppress(UnavailableError):
                if self._queue.is_empty():
                    self._backends.state.notes.put(EMPTY_NOTE, now().isoformat())

    def _handle(self, delivery: Delivery) -> None:
        acknowledged, batch = False, None
        try:
            for number, messages in enumerate(delivery.parts()):
                self._report(batch)
                batch = None
                # Only a stop interrupts a long file. It starts over each time, so a deadline could starve it.
                if number and self._stop.is_set():
                    return
                batch = self._writes.land(messages, self._linger(delivery))
            unacknowledged = self._patiently(delivery.acknowledge)
            acknowledged = True
            with self._lock:
                self._summary.unacknowledged += unacknowledged
        finally:
            self._held.discard(delivery)
            if not acknowledged:
                with suppress(UnavailableError):
                    delivery.release()
            self._report(batch)  # after the acknowledgement, which a blocked group is waiting for

    def _linger(self, delivery: Delivery) -> float:
        """How long its write waits for other groups' receives to join it. One group, or a backlog, must not wait."""
        return self._pause * LINGER_SHARE if delivery.is_full and self._receivers > 1 and not self._is_behind else 0

    def _land(self, messages: Messages) -> Batch:
        """Through an outage the messages are held and not given back, which would use up their receives."""
        thread = threading.get_ident()

        def attempt() -> Batch:
            try:
                if thread in self._stalled:  # while only the state store is down, each try would leave an object
                    landing.probe(self._backends)
                return landing.land(self._backends, messages)
            except UnavailableError:
                self._stalled.add(thread)
                raise

        batch = self._patiently(attempt)
        self._stalled.discard(thread)
        return batch

    def _report(self, batch: Batch | None) -> None:
        if batch:
            with self._lock:
                self._summary.messages += batch.rows
                self._summary.objects += 1
                self._summary.missing_group_id += batch.counts.get("missing_group_id", 0)
                self._summary.missing_sequence_number += batch.counts.get("missing_sequence_number", 0)
                self._observer([batch])

    def _add_receiver(self) -> None:
        with self._lock:
            has_room = self._receivers < self._queue.receivers and (
                self._is_behind or time.monotonic() >= self._grow_at
            )
            if has_room and not self._finishing.is_set():
                self._pool.submit(self._work)
                self._receivers += 1

    def _leave(self) -> bool:
        """Let an idle receiver go, unless it is the last."""
        with self._lock:
            spare = self._receivers > 1
            self._receivers -= spare
        return spare

    def _patiently[Result](self, call: Callable[[], Result]) -> Result:
        def out_of_patience(state: RetryCallState) -> bool:
            return self._finishing.is_set() or (self._until_empty and state.idle_for >= GIVE_UP_SECONDS)

        def warn(state: RetryCallState) -> None:
            error = state.outcome and state.outcome.exception()
            log.warning("Intake tries again in %.1f s. %s", state.upcoming_sleep, error)

        def sleep(seconds: float) -> None:
            self._finishing.wait(seconds)

        retry = retry_if_exception_type(UnavailableError)
        return Retrying(sleep, out_of_patience, BACK_OFF, retry, before_sleep=warn, reraise=True)(call)
