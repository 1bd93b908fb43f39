"""A sweep that stalls just before one of its steps. As a program, it stops itself there with SIGSTOP."""

import os
import signal
import sys
import threading
from contextlib import nullcontext
from itertools import count

from kds_cdc.backends import Backends
from kds_cdc.backends.state.leases import Lease
from kds_cdc.catalog.batches import unobserved
from kds_cdc.errors import ConflictError
from kds_cdc.scheduling.sweep import sweep
from kds_cdc.settings import Settings

STEPS = {
    "writing RAW": ("lake", "put", 0),
    "writing load files": ("lake", "put", 1),
    "staging": ("warehouse", "write", 0),
    "curating": ("warehouse", "write", 1),
    "unloading": ("warehouse", "write", 2),
    "switching pointers": ("lake", "swap", 0),
    "closing the export": ("warehouse", "write", 3),
}


def is_turned_away(settings, step, stall):
    backends, calls = Backends(settings), count()
    part, method, number = STEPS[step]
    real = getattr(getattr(backends, part), method)

    def stalling(*arguments):
        if next(calls) == number:
            stall()
        return real(*arguments)

    setattr(getattr(backends, part), method, stalling)
    backends.warehouse.kept_open = lambda **_: nullcontext()  # a stopped process could not give DuckDB's lock up
    try:
        sweep(backends, unobserved)
    except ConflictError:
        return True
    return False


def _stop_between_renewals():
    """Stopped within one, the process would keep SQLite locked, and nobody could take its work over."""
    renewing, check = threading.Lock(), Lease.check

    def checked(lease):
        with renewing if threading.current_thread().daemon else threading.Lock():
            check(lease)

    def stop():
        with renewing:
            os.kill(os.getpid(), signal.SIGSTOP)

    Lease.check = checked
    return stop


if __name__ == "__main__":
    sys.exit(0 if is_turned_away(Settings.load(), sys.argv[1], _stop_between_renewals()) else 1)
