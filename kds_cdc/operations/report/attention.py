"""What needs a manager's attention: rates that are well above their norm, by more than chance explains.

docs/report.md states the rule for readers. Keep the two in step.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import log

from kds_cdc.operations.report.figures import Line, Rate, Store

LEAST_TICKETS = 20
"""The fewest tickets that a rate, and the norm that it is compared with, must each rest on."""
LEAST_RATIO = 1.5
LEAST_LATE_SHARE = 0.20
"""With a smaller share of late tickets, a kitchen is meeting its target well enough, whatever the others do."""
LEAST_LATE_GAP = 0.10
LEAST_OTHER_GAP = 0.03
"""Voids, recalls and unfinished orders are rarer than late tickets, so a smaller excess matters."""
FALSE_ALARMS = 0.05
"""The chance of any finding in a report on stores that differ only by luck."""

ALL_DAY = tuple(range(24))
_WINDOWS = [ALL_DAY, *(tuple((start + n) % 24 for n in range(length)) for length in range(1, 7) for start in ALL_DAY)]
_PARTS_OF_DAY = {
    "at breakfast": range(5, 11),
    "at lunch": range(11, 15),
    "in the afternoon": range(15, 17),
    "at dinner": range(17, 22),
    "late at night": (22, 23, *range(5)),
}
_OTHER_RATES = {
    "voided": ("many orders are voided", "orders were voided"),
    "recalled": ("many orders are recalled", "orders were recalled after they were done"),
    "unfinished": ("many orders are never marked done", "orders were never marked done"),
}


@dataclass(frozen=True)
class Finding:
    store: Store
    problem: str
    cases_are: str
    """The end of a sentence that begins "12 of 30", such as "orders were voided"."""
    rate: Rate
    norm: float
    norm_is: str
    evidence: float
    """The log likelihood ratio against "it is the same as its norm"."""
    line: Line | None = None
    hours: tuple[int, ...] = ()
    """With `line`, where the tickets are late."""
    also_slow: Sequence[str] = ()
    """Other stations that are slow in those hours."""

    @property
    def is_of_whole_orders(self) -> bool:
        return self.line is self.store.whole

    @property
    def worst_hour(self) -> tuple[int, float] | None:
        """The hour with the most late tickets, and its median."""
        own = {hour: one for hour, one in self.line.by_hour.items() if hour in self.hours} if self.line else {}
        hour = max(sorted(own), key=lambda hour: own[hour].late.cases, default=None)
        return None if hour is None else (hour, own[hour].median or 0)

    @property
    def excess(self) -> float:
        """How many cases there would not have been at the norm."""
        return self.rate.cases - self.norm * self.rate.of

    @property
    def headline(self) -> str:
        return f"{self.store.name}: {self.problem}"

    def overlaps(self, other: Finding) -> bool:
        return not set(self.hours).isdisjoint(other.hours)


def findings(stores: Sequence[Store]) -> list[Finding]:
    """The findings, those with the most excess cases first."""
    judged = [
        (store, line, list(_windows(line))) for store in stores for line in (store.whole, *store.stations.values())
    ]
    # A larger report looks in more places, so each needs more evidence. The 3 is for a window's three norms.
    comparisons = 3 * sum(len(windows) for *_, windows in judged) + len(_OTHER_RATES) * len(stores)
    needed = log(max(comparisons, 1) / FALSE_ALARMS)
    peers = _Peers(stores)
    slow: dict[str, list[Finding]] = defaultdict(list)
    for store, line, windows in judged:
        candidates = (_slow(store, line, hours, rate, peers, needed) for hours, rate in windows)
        slow[store.tenant_id] += _strongest(filter(None, candidates))
    found = [one for own in slow.values() for one in _without_repeats(own)] + list(_other_rates(stores, needed))
    return sorted(found, key=lambda one: (-one.excess, one.headline))


class _Peers:
    """Late tickets across stores: of whole orders, and of stations with one name. Station numbers differ by store."""

    def __init__(self, stores: Sequence[Store]) -> None:
        by_hour: dict[tuple[str | None, int], list[Rate]] = defaultdict(list)
        for store in stores:
            for kind, line in self._kinds(store):
                for hour, measures in line.by_hour.items():
                    by_hour[kind, hour].append(measures.late)
        self._everywhere = cache(lambda kind, hours: Rate.total([r for hour in hours for r in by_hour[kind, hour]]))

    def elsewhere(self, store: Store, line: Line, hours: tuple[int, ...]) -> Rate:
        kinds = self._kinds(store)
        for kind in (kind for kind, one in kinds if one is line):
            own = Rate.total([_late(one, hours) for other, one in kinds if other == kind])
            return self._everywhere(kind, hours).without(own)
        return Rate()

    @staticmethod
    def _kinds(store: Store) -> list[tuple[str | None, Line]]:
        named = ((line.station.casefold(), line) for line in store.stations.values() if line.station)
        return [(None, store.whole), *named]


def _late(line: Line, hours: tuple[int, ...]) -> Rate:
    return Rate.total([line.by_hour[hour].late for hour in hours if hour in line.by_hour])


def _windows(line: Line) -> Iterator[tuple[tuple[int, ...], Rate]]:
    """The whole day, and each shorter run of hours that begins and ends with tickets."""
    for hours in _WINDOWS:
        if hours is ALL_DAY or (hours[0] in line.by_hour and hours[-1] in line.by_hour):
            rate = line.overall.late if hours is ALL_DAY else _late(line, hours)
            if rate.of >= LEAST_TICKETS:
                yield hours, rate


def _slow(store: Store, line: Line, hours: tuple[int, ...], rate: Rate, peers: _Peers, needed: float) -> Finding | None:
    """A finding if the late share in these hours clearly exceeds one of its norms. The first such norm is named."""
    if rate.cases < LEAST_LATE_SHARE * rate.of:
        return None
    is_whole = line is store.whole

    def finding(norm: float, norm_is: str, evidence: float) -> Finding:
        problem = f"{'orders are' if is_whole else f'{line.label} is'} slow {_when(hours)}"
        return Finding(store, problem, "tickets were over the target", rate, norm, norm_is, evidence, line, hours)

    norms = {
        "Other stores" if is_whole else f"{line.label} at other stores": peers.elsewhere(store, line, hours),
        "Its other hours": line.overall.late.without(rate),
    }
    for norm_is, norm in norms.items():
        if (evidence := _evidence(rate, norm, LEAST_LATE_GAP)) >= needed:
            return finding(norm.cases / norm.of, norm_is, evidence)
    # If all stores are slow, none stands out. So the third norm is the target, which half of the tickets should meet.
    if 2 * rate.cases > rate.of and (evidence := _surprise(rate, 0.5)) >= needed:
        return finding(0.5, "With the median on target", evidence)
    return None


def _strongest(candidates: Iterable[Finding]) -> list[Finding]:
    """Of findings whose hours overlap, the one with the most evidence."""
    kept: list[Finding] = []
    for one in sorted(candidates, key=lambda one: -one.evidence):
        if not any(map(one.overlaps, kept)):
            kept.append(one)
    return kept


def _without_repeats(found: list[Finding]) -> Iterator[Finding]:
    """One finding for a store's bad hours. A slow station delays whole orders, and can make others wait for it."""
    at_stations = [one for one in found if not one.is_of_whole_orders]

    def slow_stations(during: Finding) -> set[str]:
        return {one.line.label for one in at_stations if one.line and one.overlaps(during)}

    def is_one_stations_doing(whole: Finding) -> bool:
        causes = (one for one in at_stations if one.overlaps(whole) and one.excess >= whole.excess / 2)
        return any(len(slow_stations(whole)) == 1 or one.evidence >= whole.evidence for one in causes)

    general = [one for one in found if one.is_of_whole_orders and not is_one_stations_doing(one)]
    for kept in general + _strongest(one for one in at_stations if not any(map(one.overlaps, general))):
        yield replace(kept, also_slow=sorted(slow_stations(kept) - {kept.line.label if kept.line else ""}))


def _other_rates(stores: Sequence[Store], needed: float) -> Iterator[Finding]:
    for name, (problem, cases_are) in _OTHER_RATES.items():
        rates: list[Rate] = [getattr(store, name) for store in stores]
        everywhere = Rate.total(rates)
        for store, rate in zip(stores, rates, strict=True):
            norm = everywhere.without(rate)
            if (evidence := _evidence(rate, norm, LEAST_OTHER_GAP)) >= needed:
                yield Finding(store, problem, cases_are, rate, norm.cases / norm.of, "Other stores", evidence)


def _evidence(rate: Rate, norm: Rate, least_gap: float) -> float:
    """Half the G statistic of two proportions, or 0 if they rest on too few tickets or are too close to matter."""
    if min(rate.of, norm.of) < LEAST_TICKETS:
        return 0
    share, usual = rate.cases / rate.of, norm.cases / norm.of
    if share < max(LEAST_RATIO * usual, usual + least_gap):
        return 0
    pooled = (rate.cases + norm.cases) / (rate.of + norm.of)
    return _surprise(rate, pooled) + _surprise(norm, pooled)


def _surprise(rate: Rate, share: float) -> float:
    """If the true share were this, a rate so far off has a chance of at most exp(-surprise): Chernoff's bound."""
    sides = ((rate.cases, share), (rate.of - rate.cases, 1 - share))
    return sum(count * log(count / (rate.of * expected)) for count, expected in sides if count)


def _when(hours: tuple[int, ...]) -> str:
    if hours is ALL_DAY:
        return "all day"
    span = f"{hours[0]:02d}:00\N{EN DASH}{hours[-1] + 1:02d}:00"
    for name, own in _PARTS_OF_DAY.items():
        if sum(hour in own for hour in hours) > len(hours) / 2:
            return f"{name}, {span}"
    return span
