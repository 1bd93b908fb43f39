"""One HTML page of kitchen performance and pipeline health. It loads nothing, so it can be mailed or archived."""

from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from humanize import naturaldelta
from jinja2 import Environment, PackageLoader, StrictUndefined

from kds_cdc.backends import Backends
from kds_cdc.backends.state.activity import HABIT_DAYS
from kds_cdc.catalog.batches import now
from kds_cdc.errors import InputError
from kds_cdc.operations.health.status import default_max_lag, status
from kds_cdc.operations.report import attention, charts, figures, page_charts, silence
from kds_cdc.operations.report.charts import duration
from kds_cdc.operations.report.figures import Rate
from kds_cdc.operations.report.scope import EVERY_STORE, Scope

DEFAULT_DAYS = 28
MAX_STORE_VIEWS = 500
"""Each store's view adds about 18 kB to a page of 28 days."""


@dataclass(frozen=True)
class Written:
    path: Path
    stores: int
    orders: int
    health: str | None
    attention: list[str]
    """The headlines, in the page's order."""


def write(backends: Backends, path: Path, scope: Scope = EVERY_STORE, days: int = DEFAULT_DAYS) -> Written:
    """A page for only some tenants leaves out the pipeline's health, which would name other tenants."""
    kitchens, target = figures.measure(backends, scope.tenant_ids, days), backends.settings.ticket_target_seconds
    health = status(backends) if scope.tenant_ids is None else None
    values: dict[str, Any] = {"kitchens": kitchens, "status": health, "target": target, "title": scope.title}
    stores, headlines = kitchens.active if kitchens else [], []
    if kitchens:
        quiet, found = silence.find(backends, kitchens.stores), attention.findings(stores)
        values |= {"stores": stores, "silence": quiet, "findings": found, **page_charts.of_kitchens(kitchens, target)}
        urgent = [*(one.store for one in quiet.silent), *(one.store for one in found), *stores]
        viewed = dict.fromkeys(store.tenant_id for store in urgent if len(kitchens.stores) > 1)
        values["viewed"] = dict.fromkeys(islice(viewed, MAX_STORE_VIEWS))
        headlines = [*(f"{one.store.name} has gone silent" for one in quiet.silent), *(one.headline for one in found)]
    if health:
        values["health_charts"] = page_charts.of_health(health, default_max_lag(backends.settings))
    try:
        path.write_text(_render(values), "utf-8")
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror}") from None
    orders = kitchens.overall.orders if kitchens else 0
    return Written(path.resolve(), len(stores), orders, health.health if health else None, headlines)


def _render(values: dict[str, Any]) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "duration": duration,
        "number": charts.number,
        "share": charts.share,
        "day": page_charts.day_label,
    }
    environment.filters |= {"total": lambda rates: Rate.total(list(rates)), "busy_hours": page_charts.busy_hours}
    environment.filters["roughly"] = naturaldelta
    environment.globals |= {**values, "written_at": now(), "rule": attention, "habit_days": HABIT_DAYS}
    environment.globals |= {"least_in_a_cell": page_charts.LEAST_IN_A_CELL, "max_store_views": MAX_STORE_VIEWS}
    return environment.get_template("page.html").render()
