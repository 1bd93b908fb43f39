"""What each housekeeping task is given."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, time, timedelta

from kds_cdc.backends import Backends
from kds_cdc.backends.objects import Listed
from kds_cdc.backends.state.leases import Lease
from kds_cdc.catalog.batches import now


@dataclass(frozen=True)
class TaskContext:
    backends: Backends
    lease: Lease
    settled_by: datetime
    """The start of the grace period. Newer objects are left alone."""
    dry_run: bool
    counts: Counter[str]
    """For the task to fill in, in a dry run too."""

    def is_settled(self, found: Listed) -> bool:
        """Whether the object's writer has had time to record it, and readers of what it replaces to finish."""
        return found.modified_at <= self.settled_by

    def schedule_deletion(self, counter: str, keys: Iterable[str], after_seconds: float = 0) -> None:
        """Put lake objects on the garbage list, and count those that were not on it yet."""
        state = self.backends.state
        if new := set(keys):
            new -= state.garbage.listed(new)
            self.counts[counter] += len(new)
            if not self.dry_run:
                with state.transaction():
                    self.lease.check()
                    state.garbage.add(new, after_seconds)


def days_ago(days: float) -> datetime:
    """Rounded down to midnight, so that a whole day falls due at once. A period of under a day is exact."""
    moment = now() - timedelta(days=days)
    return datetime.combine(moment, time()) if days >= 1 else moment
