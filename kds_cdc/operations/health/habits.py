"""The rule by which `status` and the report call a store silent: it has missed hours in which it is usually busy."""

from collections import Counter
from collections.abc import Mapping
from datetime import datetime, timedelta
from itertools import dropwhile

LEAST_MISSED_ORDERS = 10
_HOUR = timedelta(hours=1)

Slot = tuple[int, int]
"""A weekday (Sunday is 0, as in SQL) and an hour, on the store's clock."""


class Gap:
    """The whole hours between a store's `last` order and the present, `until`. Its orders are known from `first` on.

    All three times are on the store's clock. Each hour of the gap is compared with the same hour of the same weekday
    or, if that has not been seen yet, of every day. An hour that has not been seen may belong to a day off. So it does
    not count if it comes after the store's next usual break, and within `excused` of the last order.
    """

    def __init__(self, first: datetime, last: datetime, until: datetime, excused: timedelta = timedelta(0)) -> None:
        self._hours = _slots(last + _HOUR, until)
        self._excusable = _slots(last + _HOUR, min(until, last + excused))
        self._seen = _slots(first, last + _HOUR) if self._hours else Counter()
        self._like = {one: [one] if self._seen[one] else [(day, one[1]) for day in range(7)] for one in self._hours}

    @property
    def compared_with(self) -> set[Slot]:
        return {one for like in self._like.values() for one in like}

    def missed_orders(self, habit: Mapping[Slot, int]) -> float:
        """The orders that these hours usually bring, or 0 if too few to call it silence. `habit` has past orders."""
        usual = {
            hour: sum(habit.get(one, 0) for one in like) / max(sum(self._seen[one] for one in like), 1)
            for hour, like in self._like.items()
        }
        after_closing = dropwhile(lambda hour: usual[hour] >= 1, self._excusable)
        counted = self._hours - Counter(hour for hour in after_closing if not self._seen[hour])
        missed = sum(usual[hour] * times for hour, times in counted.items())
        # One hour is excused: the store may open late or close early, and the clocks may have changed overnight.
        return missed if missed - max((usual[hour] for hour in counted), default=0) >= LEAST_MISSED_ORDERS else 0


def slot(moment: datetime) -> Slot:
    return moment.isoweekday() % 7, moment.hour


def _slots(start: datetime, end: datetime) -> Counter[Slot]:
    """Each hour from the one that holds `start`, up to the last that is over by `end`, in that order."""
    start = start.replace(minute=0, second=0, microsecond=0)
    return Counter(slot(start + hours * _HOUR) for hours in range((end - start) // _HOUR))
