"""One HTML page of kitchen performance and pipeline health. It loads nothing, so it can be mailed or archived."""

import math
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import now
from kds_cdc.errors import InputError
from kds_cdc.operations.health.status import Status, default_max_lag, status
from kds_cdc.operations.report import charts, figures
from kds_cdc.operations.report.charts import Chart, Mark, duration
from kds_cdc.operations.report.figures import Kitchens, Tickets

DEFAULT_DAYS = 28
RANKED = 10
"""How many stores or stations a chart names. The table has every store."""
_BINS = 24
_TONES = {"waiting": "warning", "quarantined": "critical", "duplicate": "quiet", "ignored": "quiet"}
_MEDIAN_AND_P90 = ("", "light")
_WITHIN_TARGET_AND_ALL = ("ok", "")


@dataclass(frozen=True)
class Written:
    path: Path
    stores: int
    orders: int
    health: str | None


def write(
    backends: Backends, path: Path, tenant_ids: Collection[str] | None = None, days: int = DEFAULT_DAYS
) -> Written:
    """A page for some tenants leaves out the pipeline's health, which names others."""
    kitchens, target = figures.measure(backends, tenant_ids, days), backends.settings.ticket_target_seconds
    health = status(backends) if tenant_ids is None else None
    drawn = _kitchen_charts(kitchens, target) if kitchens else {}
    drawn |= _health_charts(health, default_max_lag(backends.settings)) if health else {}
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"duration": duration, "number": charts.number, "share": charts.share}
    page = environment.get_template("page.html").render(
        kitchens=kitchens, status=health, charts=drawn, target=target, written_at=now(), ranked=RANKED
    )
    try:
        path.write_text(page, "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}") from None
    stores, orders = (len(kitchens.stores), kitchens.overall.orders) if kitchens else (0, 0)
    return Written(path.resolve(), stores, orders, health.health if health else None)


def _kitchen_charts(kitchens: Kitchens, target: int) -> dict[str, Chart]:
    known = [hour for hour in kitchens.by_hour if hour is not None] or [0]
    hours = [(f"{hour:02d}", kitchens.by_hour[hour]) for hour in range(min(known), max(known) + 1)]
    span = (kitchens.first_day + timedelta(days=n) for n in range((kitchens.last_day - kitchens.first_day).days + 1))
    days = [(f"{day.day} {day:%b}", kitchens.by_day[day]) for day in span]
    stations = sorted(kitchens.by_station.items(), key=lambda station: (-station[1].orders, str(station[0])))[:RANKED]
    kitchens.stores.sort(key=lambda store: (-(store["median_ticket_seconds"] or 0), store["tenant_id"]))
    slowest = (
        Mark(
            store["tenant_id"],
            (store["median_ticket_seconds"], store["p90_ticket_seconds"]),
            store["company_id"],
            _MEDIAN_AND_P90,
        )
        for store in kitchens.stores[:RANKED]
    )
    # Rounded up, so that a median half a second over the target does not count as within it.
    medians = Counter(
        math.ceil(median) for store in kitchens.stores if (median := store["median_ticket_seconds"]) is not None
    )
    return {
        "orders_by_hour": _orders(hours),
        "times_by_hour": _times(hours, target),
        "orders_by_day": _orders(days),
        "times_by_day": _times(days, target),
        "stations": _times([(f"Station {name}" if name else "No station", one) for name, one in stations], target),
        "slowest": charts.times(slowest, target),
        "tickets": _histogram(kitchens.overall.finished, target),
        "store_medians": _histogram(sorted(medians.items()), target),
    }


def _orders(groups: Iterable[tuple[str, Tickets]]) -> Chart:
    return charts.counts(Mark(label, [tickets.orders]) for label, tickets in groups)


def _times(groups: Iterable[tuple[str, Tickets]], target: int) -> Chart:
    marks = (
        Mark(label, (one.percentile(0.5), one.percentile(0.9)), f"{one.orders:,} orders", _MEDIAN_AND_P90)
        for label, one in groups
    )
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


def _health_charts(health: Status, max_lag: float) -> dict[str, Chart]:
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
