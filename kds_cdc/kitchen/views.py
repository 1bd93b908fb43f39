"""The analysts' views in the `curated` schema. `sql/views/` has their SQL."""

from typing import NamedTuple

from kds_cdc.catalog.column_types import BIGINT, DATE, DOUBLE, INTEGER, TEXT, TIMESTAMP
from kds_cdc.catalog.staging_columns import TENANT, Described
from kds_cdc.kitchen.curated_tables import KITCHEN_TABLES, STATUS_CHANGES


class View(NamedTuple):
    grain: str
    columns: dict[str, Described]


LIVE = {
    f"live_{table.name.removeprefix('kitchen_')}": table.name for table in KITCHEN_TABLES if table is not STATUS_CHANGES
}
"""What the source has now: a curated table without its deleted rows, and without `is_deleted`."""

_DAY = {"business_date": Described(DATE, "The store's day on which the orders were created.")}
_HOUR = {"local_hour": Described(INTEGER, "The store-local hour of their creation, from 0 to 23.")}
_STATION = {
    "station": Described(TEXT, "The device that the lines were sent to."),
    "station_name": Described(TEXT, "That device's `name` in `devices`, or its id if it has none."),
}
_MEASURES = {
    "orders": Described(BIGINT, "Orders that are not voided, purged ones included."),
    "finished_orders": Described(BIGINT, "Those that have a ticket time."),
    "median_ticket_seconds": Described(DOUBLE, "The median ticket time of the finished ones."),
    "p90_ticket_seconds": Described(DOUBLE, "Their 90th percentile, interpolated."),
    "target_seconds": Described(INTEGER, "The setting `ticket_target_seconds`."),
    "orders_within_target": Described(BIGINT, "Finished orders that took at most the target."),
    "share_within_target": Described(DOUBLE, "The same as a share of the finished ones, from 0 to 1."),
    "voided_orders": Described(BIGINT, "Orders that are voided."),
    "voided_items": Described(BIGINT, "Voided lines of the orders that are not voided."),
}

VIEWS = {
    "performance_by_day": View("One row for each store and local day.", TENANT | _DAY | _MEASURES),
    "performance_by_hour": View("One row for each store, local day and hour.", TENANT | _DAY | _HOUR | _MEASURES),
    "performance_by_station": View(
        "One row for each store, local day, hour and station. An order counts at each station that has one of its"
        " lines, and is finished there when all of those that are not voided are done.",
        TENANT | _DAY | _HOUR | _STATION | _MEASURES,
    ),
    "open_tickets_by_minute": View(
        "One row for each store and minute at whose start a ticket was open.",
        TENANT
        | {
            "business_date": Described(DATE, "The store's day of the newest open ticket."),
            "minute_at": Described(TIMESTAMP, "The start of the minute, in UTC."),
            "minute_at_local": Described(TIMESTAMP, "The same on the store's clock."),
            "open_tickets": Described(BIGINT, "Orders that had been created and were not yet done for the last time."),
            "late_tickets": Described(BIGINT, "Those that were older than `ticket_target_seconds`."),
            "unfinished_tickets": Described(BIGINT, "Those open ones that have not been finished since."),
            "oldest_ticket_seconds": Described(BIGINT, "The age of the oldest open one."),
        },
    ),
    "recalls_by_station": View(
        "One row for each store, local day and station.",
        TENANT
        | _DAY
        | _STATION
        | {
            "items": Described(BIGINT, "Lines that are not voided, or that were recalled before they were."),
            "recalled_items": Described(BIGINT, "Those that were recalled at least once."),
            "recalls": Described(BIGINT, "How often they were recalled. A shared bump counts for each of its lines."),
            "share_recalled": Described(DOUBLE, "`recalled_items` as a share of `items`, from 0 to 1."),
        },
    ),
    "store_completeness": View(
        "One row for each store that has an order or an item. It counts the links that lead nowhere.",
        TENANT
        | {
            "first_business_date": Described(DATE, "The local date of the store's first order that is not voided."),
            "last_business_date": Described(DATE, "That of its last."),
            "days_with_orders": Described(BIGINT, "Dates that have such an order."),
            "last_change_at": Described(TIMESTAMP, "The newest `updated_at` of such an order, in UTC."),
            "orders": Described(BIGINT, "Orders that are not voided, purged ones included."),
            "orders_without_items": Described(BIGINT, "Those with no line at all, voided or not."),
            "orders_without_customer": Described(BIGINT, "Those that name a customer whom the store does not have."),
            "orders_without_local_time": Described(BIGINT, "Those with no local creation time."),
            "complete_orders": Described(
                BIGINT, "Those with none of these gaps, and a bump for every line that is not voided."
            ),
            "share_complete": Described(DOUBLE, "The same as a share of `orders`, from 0 to 1."),
            "items": Described(BIGINT, "Lines that are not voided."),
            "items_without_order": Described(BIGINT, "Those whose order has not arrived."),
            "items_without_bump": Described(
                BIGINT, "Those with no bump, live or deleted, unless their order is voided."
            ),
        },
    ),
}
