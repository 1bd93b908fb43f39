"""Numbers every durable write of one worker, and makes it fail at a chosen one.

    writes = Worker(settings).run(work).writes          # a rehearsal, on a copy of the installation
    for crash in crash_points(writes):
        Worker(settings, crash).run(work)               # `work` takes the worker's own `Backends`

A worker may use many threads. Its writes are then numbered as they begin, so a number can name another write in each
run. A child process opens back ends of its own, which only a real signal can crash.
"""

import re
import threading
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from kds_cdc.backends import Backends
from kds_cdc.errors import KdsError, UnavailableError

_LEAVES_NOTHING = re.compile(r"\s*(SELECT|SET|USE|CREATE TEMP)\b", re.IGNORECASE)


class When(StrEnum):
    BEFORE = "before"
    MIDWAY = "midway"
    """Half of a call's objects are written. For a write that is atomic, it is the same as `BEFORE`."""
    AFTER = "after"


class How(StrEnum):
    ERROR = "error"
    """This one write reports an outage, and the handlers that see it can write."""
    FULL = "full"
    """This write and all later ones report an outage."""
    DEATH = "death"
    """Nothing of the worker writes again, and no `except Exception` runs."""


class Crash(NamedTuple):
    write: int
    """Counted from 0. If the worker makes fewer writes, nothing fails."""
    when: When
    how: How


class Write(NamedTuple):
    name: str
    is_divisible: bool


class Died(BaseException):
    pass


def crash_points(writes, hows=tuple(How)):
    return [
        Crash(number, when, how)
        for number, write in enumerate(writes)
        for when in When
        if when is not When.MIDWAY or write.is_divisible
        for how in hows
    ]


class Worker:
    def __init__(self, settings, crash=None, on_write=lambda write: None):
        """`on_write` is called just before each write, on the thread that makes it."""
        self.backends, self.crash, self._on_write = Backends(settings), crash, on_write
        self.writes = []
        self.crashed = threading.Event()
        """Pass it as a drain's `stop`, or the drain waits for a full disk to clear."""
        self.result = None
        self._lock = threading.Condition()
        self._under_way = 0
        self._databases = set()
        self._watch_state(self.backends.state.database.engine.dialect)
        self._watch_store(self.backends.landing, "landing")
        self._watch_store(self.backends.lake, "lake")
        self._watch_queue(self.backends.queue)
        self.backends.warehouse.write = partial(self._session, self.backends.warehouse.write)

    def run(self, work):
        """Call `work(backends)`, and keep what it returns as `result`. Errors that the crash caused end it quietly."""
        try:
            self.result = work(self.backends)
        except Died, KdsError:
            if not self.crashed.is_set():
                raise
        finally:
            with self._lock:
                self._lock.wait_for(lambda: not self._under_way)
            self.backends.state.database.engine.dispose()
        return self

    @contextmanager
    def write(self, name, midway=None, error=UnavailableError):
        """Wraps one durable write. `midway` does a part of it."""
        self._on_write(Write(name, midway is not None))
        with self._lock:
            self._refuse_if_down(error)
            when = self.crash.when if self.crash and self.crash.write == len(self.writes) else None
            self.writes.append(Write(name, midway is not None))
            self._under_way += 1
        try:
            if when is When.MIDWAY and midway:
                midway()
            if when in (When.BEFORE, When.MIDWAY):
                self._fail(error)
            yield
            if when is When.AFTER:
                self._fail(error)
        finally:
            with self._lock:
                self._under_way -= 1
                self._lock.notify_all()

    def _fail(self, error):
        self.crashed.set()
        raise Died if self.crash.how is How.DEATH else error("No space left on device (injected)")

    def _refuse_if_down(self, error=UnavailableError):
        if self.crashed.is_set() and self.crash.how is not How.ERROR:
            self._fail(error)

    def _watch_state(self, dialect):
        commit = dialect.do_commit

        def do_commit(connection):
            try:
                with self.write("state commit", error=dialect.loaded_dbapi.OperationalError):
                    commit(connection)
            except BaseException:
                connection.rollback()  # as the server does when a commit fails, or its client is gone
                raise

        dialect.do_commit = do_commit

    def _watch_store(self, store, name):
        def watched(method, real, collect, objects):
            if items := list(objects.items() if collect is dict else objects):
                half = partial(real, collect(items[: len(items) // 2])) if len(items) > 1 else None
                with self.write(f"{name} {method}", half):
                    real(collect(items))

        for method, collect in (("put", dict), ("swap", list), ("delete", list)):
            setattr(store, method, partial(watched, method, getattr(store, method), collect))

    def _watch_queue(self, queue):
        """A dead worker's delivery is still released, which stands for the end of its lock or visibility timeout."""
        real_receive = queue.receive

        def acknowledge(real):
            with self.write("queue acknowledge"):
                return real()

        def receive(wait_seconds):
            if self.crash and self.crash.how is How.DEATH:
                self._refuse_if_down()
            if delivery := real_receive(wait_seconds):
                delivery.acknowledge = partial(acknowledge, delivery.acknowledge)
            return delivery

        queue.receive = receive

    @contextmanager
    def _session(self, real, database):
        if database not in self._databases and not self.backends.warehouse.exists(database):
            with self.write("warehouse create"), real(database):
                pass
        self._databases.add(database)
        with real(database) as session:
            yield _Session(self, session)


class _Session:
    def __init__(self, worker, session):
        self._worker, self._session, self._in_transaction = worker, session, False

    def __getattr__(self, name):
        return getattr(self._session, name)

    @contextmanager
    def transaction(self):
        real = self._session.transaction()
        real.__enter__()
        self._in_transaction, is_open = True, True
        try:
            yield
            with self._worker.write("warehouse commit"):
                is_open = False
                real.__exit__(None, None, None)
        except BaseException as error:
            if is_open:
                real.__exit__(type(error), error, error.__traceback__)
            raise
        finally:
            self._in_transaction = False

    def execute(self, sql):
        self._statement(not _LEAVES_NOTHING.match(sql), self._session.execute, sql)

    def create_table(self, table):
        self._statement("." in table.name, self._session.create_table, table)

    def copy(self, table, lake, files):
        self._statement("." in table.name, self._session.copy, table, lake, files)

    def unload(self, select, lake, prefix, partition_by):
        """Redshift writes the files itself, so half an unload is a whole one of which half is deleted again."""
        unload = partial(self._session.unload, select, lake, prefix, partition_by)

        def half():
            before = {found.key for found in lake.walk([prefix])}
            unload()
            type(lake).delete(lake, [found.key for found in lake.walk([prefix]) if found.key not in before][::2])

        with self._worker.write("warehouse unload", half):
            return unload()

    def _statement(self, is_durable, run, *arguments):
        if is_durable and not self._in_transaction:
            with self._worker.write("warehouse statement"):
                run(*arguments)
        else:
            run(*arguments)
