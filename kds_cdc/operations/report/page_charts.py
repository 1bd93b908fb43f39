"""The charts on the report's page, made from its figures."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from datetime import date, timedelta
from typing import Any

from kds_cdc.operations.health.status import Status
from kds_cdc.operations.report import charts
from kds_cdc.operations.report.charts import Chart, Mark, duration
from kds_cdc.operations.report.figures import Kitchens, Line, Measures, Tickets

LEAST_IN_A_CELL = 5
"""A heat map's cell with fewer tickets is not coloured."""
_BINS = 24
_TONES = {"waiting": "warning", "quarantined": "critical", "duplicate": "quiet", "ignored": "quiet"}
_MEDIAN_AND_P90 = ("", "light")
_WITHIN_TARGET_AND_ALL = ("ok", "")


def day_label(day: date) -> str:
    return f"{day.day} {day:%b}"


def busy_hours(lines: Iterable[Line]) -> list[int]:
    """A heat map's columns. Stray tickets before opening and after closing would narrow the others."""
    counts = [(hour, one.late.of) for line in lines for hour, one in line.by_hour.items() if one.late.of]
    return _opening_hours({hour for hour, count in counts if count >= LEAST_IN_A_CELL} or dict(counts))


def _opening_hours(hours: Collection[int]) -> list[int]:
    """The hours from opening to closing. The day starts after the longest break, so that midnight splits no night."""
    if not hours:
        return []
    breaks = {hour: min((hour - other - 1) % 24 for other in hours) for hour in sorted(hours)}
    start = max(breaks, key=breaks.__getitem__)
    return [(start + n) % 24 for n in range(24 - breaks[start])]


def of_kitchens(kitchens: Kitchens, target: int) -> dict[str, Any]:
    days = [kitchens.first_day + timedelta(days=n) for n in range((kitchens.last_day - kitchens.first_day).days + 1)]

    def daily(groups: Mapping[date, Tickets | Measures]) -> list[tuple[str, Tickets | Measures]]:
        return [(day_label(day), groups.get(day, Measures())) for day in days]

    hourly = [(f"{hour:02d}", kitchens.by_hour.get(hour, Tickets())) for hour in _opening_hours(kitchens.by_hour)]
    return {
        "orders_by_hour": _orders(hourly),
        "histogram": _histogram(kitchens.overall.finished, target),
        "orders_by_day": lambda groups: _orders(daily(groups)),
        "times_by_day": lambda groups: _times(daily(groups), target),
        "times_by_station": lambda lines: _times(((line.label, line.overall) for line in lines), target),
    }


def _orders(groups: Iterable[tuple[str, Tickets | Measures]]) -> Chart:
    return charts.counts(Mark(label, [one.orders]) for label, one in groups)


def _times(groups: Iterable[tuple[str, Tickets | Measures]], target: int) -> Chart:
    marks = (Mark(label, (one.median, one.p90), f"{one.orders:,} orders", _MEDIAN_AND_P90) for label, one in groups)
    return charts.times(marks, target)


def _histogram(by_seconds: list[tuple[int, int]], target: int) -> Chart:
    """The last bin takes the slowest hundredth, so that one forgotten ticket does not flatten the rest."""
    longest = max(Tickets(Counter(dict(by_seconds))).percentile(0.99) or 0, 2 * target)
    width = charts.time_step(longest / _BINS)
    last = int(longest // width)
    bins, within = Counter[int](), Counter[int]()
    for seconds, count in by_seconds:
        place = min(max(seconds - 1, 0) // width, last)
        bins[place] += count
        within[place] += count if seconds <= target else 0
    labels = [*(duration(place * width) for place in range(last)), f"{duration(last * width)}+"]
    return charts.counts(
        Mark(label, (within[place], bins[place]), "and up (within target / all)", _WITHIN_TARGET_AND_ALL)
        for place, label in enumerate(labels)
    )


def of_health(health: Status, max_lag: float) -> dict[str, Chart]:
    outcomes = {name: count for name, count in health.figures.events.items() if name != "landed"}
    lags = (
        Mark(layer, [lag.lag_seconds], f"{lag.rows:,} rows to take", ["warning" if lag.lag_seconds > max_lag else ""])
        for layer, lag in health.figures.layers.items()
    )
    return {
        "outcomes": charts.counts(
            Mark(name, [count], tones=[_TONES.get(name, "")]) for name, count in outcomes.items()
        ),
        "lag": charts.times(lags, max_lag),
    }
