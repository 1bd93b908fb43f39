"""The kitchen's curated tables. `sql/<table>.sql` fills each."""

from dataclasses import replace

from kds_cdc.catalog.column_types import BIGINT, BOOLEAN, DATE, DOUBLE, IDENTIFIER, TEXT, TIMESTAMP
from kds_cdc.catalog.curated_tables import BATCH, CuratedTable
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.staging_columns import TENANT, Described
from kds_cdc.kitchen.entities import BUMPS, CUSTOMERS, ITEMS, ORDERS

TICKET = frozenset(entity.name for entity in (ORDERS, ITEMS, BUMPS))


def _table(
    name: str, entity: Entity, keys: tuple[str, ...], grain: str, own: dict[str, Described], deleted: str
) -> CuratedTable:
    columns = {
        **TENANT,
        keys[0]: Described(IDENTIFIER, "The source row's `guid`, in lower case."),
        **own,
        "business_date": Described(
            DATE, "The store's day of creation, from its `day_starts_at`. The UTC date if the local time is unset."
        ),
        "created_at": Described(TIMESTAMP, "When the source row was created, in UTC."),
        "created_at_local": Described(TIMESTAMP, "The same on the store's clock."),
        "updated_at": Described(TIMESTAMP, "When the source row was last changed, in UTC."),
        "is_deleted": Described(BOOLEAN, deleted),
        "source_system": Described(IDENTIFIER, "Always `kds_cdc`."),
        **BATCH,
    }
    table = CuratedTable(name, entity, grain, columns, keys[0], "business_date", "kitchen/sql/table", keys[1:])
    return replace(table, forgets=True) if entity is CUSTOMERS else replace(table, combines=TICKET)


def _copied(*names: str) -> dict[str, Described]:
    return {name: Described(TEXT, f"The source's `{name}`.") for name in names}


_CUSTOMERS = _table(
    "customers",
    CUSTOMERS,
    ("customer_guid",),
    "One row for each customer of a store.",
    _copied("external_id", "name", "phone", "email", "address", "address2", "city", "state", "zip", "country"),
    "The customer is soft-deleted or gone. One who is gone has NULL in every personal column.",
)
_ITEMS = _table(
    "kitchen_order_items",
    ITEMS,
    ("item_guid",),
    "One row for each line of an order.",
    {
        "order_guid": Described(IDENTIFIER, "The item's order."),
        **_copied("external_id", "name", "category"),
        "quantity": Described(DOUBLE, "How many were ordered."),
        "is_priority": Described(BOOLEAN, "The item is marked as urgent."),
        "station": Described(TEXT, "The device that the item was sent to."),
        "station_name": Described(TEXT, "That device's `name` in `devices`, or its id if it has none."),
        "prepared_station": Described(TEXT, "The device on which it was marked as prepared."),
        "done_station": Described(TEXT, "The device on which it was marked as done."),
        "prepared_at": Described(TIMESTAMP, "When it was prepared, in UTC."),
        "prepared_at_local": Described(TIMESTAMP, "The same on the store's clock."),
        "done_at": Described(TIMESTAMP, "When it was done, in UTC. NULL unless a bump of it is done and not voided."),
        "done_at_local": Described(TIMESTAMP, "The same on the store's clock."),
        "prep_seconds": Described(BIGINT, "Seconds from the order's creation until the item was prepared."),
        "ticket_seconds": Described(BIGINT, "Seconds from the order's creation until the item was done."),
        "is_voided": Described(BOOLEAN, "The item itself is soft-deleted, or gone other than by a purge."),
        "is_purged": Described(BOOLEAN, "A purge has deleted the item or its order. It keeps its times."),
    },
    "The item or its order is soft-deleted or gone. An order that has not arrived counts as gone.",
)
_ORDERS = _table(
    "kitchen_orders",
    ORDERS,
    ("order_guid",),
    "One row for each order.",
    {
        "customer_guid": Described(IDENTIFIER, "The order's customer, or NULL if it has none."),
        **_copied("external_id", "destination", "order_type", "guest_table", "server_name"),
        "is_priority": Described(BOOLEAN, "The order is marked as urgent."),
        "item_count": Described(BIGINT, "Lines that are not voided."),
        "done_item_count": Described(BIGINT, "How many of those are done."),
        "voided_item_count": Described(BIGINT, "Lines that are voided."),
        "done_at": Described(TIMESTAMP, "When the last item was done, in UTC. NULL until all are."),
        "done_at_local": Described(TIMESTAMP, "The same on the store's clock."),
        "prep_seconds": Described(
            BIGINT, "Seconds from creation until the last item was prepared. NULL until all are."
        ),
        "ticket_seconds": Described(
            BIGINT,
            "Seconds from creation until the last item was done. NULL until it has lines and all are done.",
        ),
        "recall_count": Described(BIGINT, "How often one of its bumps left done. NULL if `item_bumps` has no history."),
        "is_voided": Described(
            BOOLEAN,
            "Soft-deleted, or gone other than by a purge. `NOT is_voided` selects the orders as they really happened.",
        ),
        "is_purged": Described(BOOLEAN, "A purge has deleted the order. It keeps its counts, times and `is_voided`."),
    },
    "The order is soft-deleted or gone, be it voided or purged.",
)
_STATUS_EVENTS = _table(
    "kitchen_item_status_events",
    BUMPS,
    ("bump_guid", "item_guid", "status"),
    "For each bump and item, one row for the current status and one for each other status whose time is set.",
    {
        "item_guid": Described(IDENTIFIER, "The item. Two items can share a bump."),
        "order_guid": Described(IDENTIFIER, "The item's order."),
        "status": Described(BIGINT, "The source's number: 0 is new, 1 is prepared and 2 is done."),
        "status_name": Described(IDENTIFIER, "`new`, `prepared`, `done` or `other`."),
        "is_current": Described(BOOLEAN, "The bump has this status now."),
        "station": Described(TEXT, "The device on which the status was set."),
        "occurred_at": Described(TIMESTAMP, "When the status was reached, in UTC."),
        "occurred_at_local": Described(TIMESTAMP, "The same on the store's clock."),
    },
    "The bump, its item or its order is soft-deleted or gone.",
)
STATUS_CHANGES = _table(
    "item_status_changes",
    BUMPS,
    ("bump_guid", "item_guid", "change_number"),
    "For each bump and item, one row for every status that the bump has taken, recalls included.",
    {
        **{name: _STATUS_EVENTS.columns[name] for name in ("item_guid", "order_guid")},
        "change_number": Described(BIGINT, "Numbers the bump's changes from 1, oldest first."),
        **{name: _STATUS_EVENTS.columns[name] for name in ("status", "status_name")},
        "previous_status": Described(BIGINT, "The status before. NULL for the first that was seen."),
        "is_recall": Described(BOOLEAN, "The bump left done."),
        **{name: _ITEMS.columns[name] for name in ("station", "station_name")},
        **{name: _STATUS_EVENTS.columns[name] for name in ("occurred_at", "occurred_at_local")},
        "is_voided": Described(BOOLEAN, "The bump, its item or its order is voided, or has not arrived."),
    },
    "The bump, its item or its order is soft-deleted or gone.",
)

KITCHEN_TABLES = (_CUSTOMERS, _ITEMS, _ORDERS, _STATUS_EVENTS, STATUS_CHANGES)
"""In the order of building: a table may read those before it."""
