"""The analysts' views in the `curated` schema. `sql/views/` has their SQL."""

from typing import NamedTuple

from kds_cdc.catalog.column_types import BIGINT, DATE, DOUBLE, INTEGER, TEXT, TIMESTAMP
from kds_cdc.catalog.staging_columns import TENANT, Described
from kds_cdc.kitchen.curated_tables import KITCHEN_TABLES


class View(NamedTuple):
    grain: str
    columns: dict[str, Described]


LIVE = {f"live_{table.name.removeprefix('kitchen_')}": table.name for table in KITCHEN_TABLES}
"""Each curated table without its deleted rows, and without `is_deleted`."""

_DAY = {"business_date": Described(DATE, "The store-local date on which the orders were created.")}
_HOUR = {"local_hour": Described(INTEGER, "The store-local hour of their creation, from 0 to 23.")}
_MEASURES = {
    "orders": Described(BIGINT, "Orders that are not deleted."),
    "finished_orders": Described(BIGINT, "Those that have a ticket time."),
    "median_ticket_seconds": Described(DOUBLE, "The median ticket time of the finished ones."),
    "p90_ticket_seconds": Described(DOUBLE, "Their 90th percentile, interpolated."),
    "target_seconds": Described(INTEGER, "The setting `ticket_target_seconds`."),
    "orders_within_target": Described(BIGINT, "Finished orders that took at most the target."),
    "share_within_target": Described(DOUBLE, "The same as a share of the finished ones, from 0 to 1."),
    "voided_orders": Described(BIGINT, "Orders that are soft-deleted or gone."),
    "voided_items": Described(BIGINT, "Voided lines of the orders that are not deleted."),
}

VIEWS = {
    "performance_by_day": View("One row for each store and local day.", TENANT | _DAY | _MEASURES),
    "performance_by_hour": View("One row for each store, local day and hour.", TENANT | _DAY | _HOUR | _MEASURES),
    "performance_by_station": View(
        "One row for each store, local day, hour and station. An order counts at each station that has one of its"
        " lines, and is finished there when that station's live lines are done.",
        TENANT | _DAY | _HOUR | {"station": Described(TEXT, "The device that the lines were sent to.")} | _MEASURES,
    ),
    "store_completeness": View(
        "One row for each store that has an order or an item. It counts the links that lead nowhere.",
        TENANT
        | {
            "first_business_date": Described(DATE, "The local date of the store's first live order."),
            "last_business_date": Described(DATE, "That of its last."),
            "days_with_orders": Described(BIGINT, "Dates that have a live order."),
            "last_change_at": Described(TIMESTAMP, "The newest `updated_at` of a live order, in UTC."),
            "orders": Described(BIGINT, "Orders that are not deleted."),
            "orders_without_items": Described(BIGINT, "Those with no line at all, voided or not."),
            "orders_without_customer": Described(BIGINT, "Those that name a customer whom the store does not have."),
            "orders_without_local_time": Described(BIGINT, "Those with no local creation time."),
            "complete_orders": Described(BIGINT, "Those with none of these gaps, and a bump for every live line."),
            "share_complete": Described(DOUBLE, "The same as a share of `orders`, from 0 to 1."),
            "items": Described(BIGINT, "Lines that are not voided."),
            "items_without_order": Described(BIGINT, "Those whose order has not arrived."),
            "items_without_bump": Described(BIGINT, "Those with no bump, live or deleted."),
        },
    ),
}
