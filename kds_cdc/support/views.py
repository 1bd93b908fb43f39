"""The analysts' views, as this release and the settings have them.

They are not late-binding, because Redshift's catalog does not list those, and `query --tenant` and `grant` go by it.
"""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import NamedTuple

from kds_cdc.backends import Backends
from kds_cdc.backends.warehouse import quote
from kds_cdc.catalog.column_types import Kind
from kds_cdc.catalog.staging_columns import HISTORY
from kds_cdc.kitchen.views import LIVE, VIEWS
from kds_cdc.support import sql
from kds_cdc.support.warehouse_tables import Existing, source_columns

MARK_PREFIX = "kds_meta.views_"


class View(NamedTuple):
    name: str
    columns: list[str]
    select: str


def wanted(backends: Backends, existing: Existing) -> list[View]:
    """Given the tables as they are. A view comes after those that it reads."""
    views = list(_views(backends, existing))
    return [*views, _mark(views, backends.catalog.digest)]


def _views(backends: Backends, existing: Existing) -> Iterator[View]:
    for entity in (entity for entity in backends.catalog.entities.values() if entity.history):
        own = source_columns(existing.get(entity.versions_table, {}))
        decimals = {quote(name): type_ for name, type_ in own.items() if type_.kind is Kind.DECIMAL}
        select = sql.render("layers/staging/history", entity=entity, source=list(map(quote, own)), decimals=decimals)
        yield View(entity.history_view, [*own, *HISTORY], select)
    for name, table in LIVE.items():
        columns = [column for column in existing.get(f"curated.{table}", {}) if column != "is_deleted"]
        select = f"SELECT {', '.join(map(quote, columns))} FROM curated.{table} WHERE NOT is_deleted"
        yield View(f"curated.{name}", columns, select)
    for name, view in VIEWS.items():
        select = sql.render(f"kitchen/sql/views/{name}", target=backends.settings.ticket_target_seconds)
        yield View(f"curated.{name}", list(view.columns), select)


def _mark(views: Iterable[View], catalog_digest: int) -> View:
    """Its name is a digest of the others and of the declarations, so its presence shows that they are up to date."""
    digest = sha256(repr((catalog_digest, *views)).encode()).hexdigest()
    return View(MARK_PREFIX + digest[:16], ["present"], "SELECT 1 AS present")
