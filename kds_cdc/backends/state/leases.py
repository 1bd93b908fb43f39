"""Leases keep two workers off one tenant, and give promotion its single writer.

Taking one over is always safe: the loser's token no longer passes `Lease.check`, nor the warehouse's fence.
"""

import os
import socket
import threading
import time
from collections.abc import Collection, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import psutil
from sqlalchemy import ColumnElement, Update, or_, select, update

from kds_cdc.backends.state.counters import Counters
from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.tables import leases
from kds_cdc.catalog.batches import now
from kds_cdc.errors import ConflictError, UnavailableError

PROMOTION = "/promotion"
ALL_TENANTS = "/all-tenants"
"""Taken first by whoever gathers every tenant's lease, so that two of them cannot wait for each other.

Every other lease is named by its tenant, whose id cannot start with a slash.
"""
_POLL_SECONDS = 0.05

_tokens_in_use: set[int] = set()


@dataclass(frozen=True)
class Lease:
    names: frozenset[str]
    token: int
    _database: Database
    _term: timedelta

    def check(self) -> None:
        """Renew the lease, or raise `ConflictError`. Inside a transaction, it then holds until the commit."""
        renewal = _update(leases.c.token == self.token).values(expires_at=now() + self._term)
        if self._database.execute(renewal) != len(self.names):
            raise ConflictError("This worker was silent for too long, and another has taken its work over.")


class Leases:
    def __init__(self, database: Database, counters: Counters) -> None:
        self._database, self._counters = database, counters

    @contextmanager
    def hold(self, names: Collection[str], seconds: float, *, wait: bool) -> Iterator[Lease]:
        """Take those of `names` that are free. With `wait`, do not return until there is at least one."""
        while not (lease := self._take(names, timedelta(seconds=seconds))).names and wait and names:
            _tokens_in_use.discard(lease.token)
            time.sleep(_POLL_SECONDS)
            while self.taken().issuperset(names):
                time.sleep(_POLL_SECONDS)
        done = threading.Event()
        threading.Thread(target=_renew, args=(lease, seconds / 4, done), daemon=True).start()
        try:
            yield lease
        finally:
            done.set()
            _tokens_in_use.discard(lease.token)
            with suppress(UnavailableError):  # it expires, or is seen to be abandoned
                self._database.execute(_update(leases.c.token == lease.token).values(owner=None, token=None))

    def in_turn(
        self, names: Iterable[str], seconds: float, *, wait: bool = True
    ) -> AbstractContextManager[Iterator[Lease]]:
        """Leases that together cover `names`, each on those that are free by then.

        A lease is held until the next is asked for, or the block ends. Without `wait` there is only one, which leaves
        out the names that others hold.
        """

        def one_by_one(waiting: set[str]) -> Generator[Lease]:
            while waiting:
                with self.hold(waiting, seconds, wait=wait) as lease:
                    yield lease
                waiting = waiting - lease.names if wait else set()

        return closing(one_by_one(set(names)))

    def taken(self) -> set[str]:
        rows = self._database.rows(select(leases).where(leases.c.expires_at >= now(), leases.c.owner.is_not(None)))
        abandoned = {holder for holder in {(row.owner, row.token) for row in rows} if _is_abandoned(*holder)}
        return {row.name for row in rows if (row.owner, row.token) not in abandoned}

    def _take(self, names: Collection[str], term: timedelta) -> Lease:
        database = self._database
        with ExitStack() as on_failure:
            with database.transaction():
                token = self._counters.next("fencing_token")  # its row lock also lets only one worker take at a time
                wanted = database.among(leases.c.name, names)
                rows = database.rows(select(leases).where(wanted))
                database.upsert(
                    leases, [{"name": name} for name in set(names) - {row.name for row in rows}], replace=False
                )
                holders = {(row.owner, row.token) for row in rows if row.owner}
                abandoned = [held for owner, held in holders if _is_abandoned(owner, held)]
                free = or_(leases.c.owner.is_(None), leases.c.expires_at < now(), leases.c.token.in_(abandoned))
                # A locked row is being renewed. Waiting for it would let one stalled worker hold every taker up.
                taking = _update(wanted, free, skip_locked=True).values(
                    owner=_owner(), token=token, expires_at=now() + term
                )
                taken = database.scalars(taking.returning(leases.c.name))
                _tokens_in_use.add(token)
                on_failure.callback(_tokens_in_use.discard, token)
            on_failure.pop_all()
        return Lease(frozenset(taken), token, database, term)


def _update(*conditions: ColumnElement[bool], skip_locked: bool = False) -> Update:
    """Locks the rows in the order of their names, or a worker could deadlock with its own renewals on PostgreSQL."""
    chosen = select(leases.c.name).where(*conditions).order_by(leases.c.name).with_for_update(skip_locked=skip_locked)
    return update(leases).where(leases.c.name.in_(chosen.correlate(None)))


def _renew(lease: Lease, every: float, done: threading.Event) -> None:
    with suppress(ConflictError):
        while lease.names and not done.wait(every):
            with suppress(UnavailableError):
                lease.check()


def _machine() -> str:
    """Containers can share a host name and still not see each other's processes."""
    namespace = Path("/proc/self/ns/pid")
    return f"{socket.gethostname()}/{namespace.stat().st_ino if namespace.exists() else 0}"


def _owner(pid: int | None = None) -> str:
    process = psutil.Process(pid)
    return f"{_machine()} {process.pid} {process.create_time() - psutil.boot_time():.1f}"


def _is_abandoned(owner: str, token: int) -> bool:
    """Whether the holder has died or let go. A holder on another machine counts as alive until its term ends."""
    machine, pid, _ = owner.rsplit(" ", 2)
    if machine != _machine():
        return False
    if int(pid) == os.getpid():
        return token not in _tokens_in_use
    try:
        return _owner(int(pid)) != owner or psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return not psutil.pid_exists(int(pid))
