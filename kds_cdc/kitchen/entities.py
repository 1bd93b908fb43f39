"""The source tables that are built in."""

from kds_cdc.catalog.entities import Entity, Reading

_COMMON = {
    "is_deleted": Reading.FLAG,
    **dict.fromkeys(("create_time", "create_local_time", "update_time"), Reading.TIME),
}


def _texts(*names: str) -> dict[str, Reading]:
    return dict.fromkeys(names, Reading.TEXT)


CUSTOMERS = Entity(
    "customers",
    store_column="store_guid",
    customer_column="guid",
    impersonal=frozenset({*_COMMON, "guid", "store_guid", "upload_time", "update_device"}),
    reads=_COMMON
    | _texts("external_id", "name", "phone", "email", "address", "address2", "city", "state", "zip", "country"),
)
ORDERS = Entity(
    "orders",
    store_column="store_guid",
    customer_column="customer_guid",
    personal=frozenset({"phone", "user_info"}),
    history=True,
    reads={
        **_COMMON,
        **_texts("customer_guid", "external_id", "destination", "order_type", "guest_table", "server_name"),
        "is_priority": Reading.FLAG,
    },
)
ITEMS = Entity(
    "items",
    store_column="store_guid",
    parent="orders",
    parent_key=("order_guid",),
    bump_column="item_bump_guid",
    claims="item_bumps",
    history=True,
    reads={
        **_COMMON,
        **_texts("external_id", "name", "category", "device_id"),
        "is_priority": Reading.FLAG,
        "quantity": Reading.AMOUNT,
    },
)
BUMPS = Entity(
    "item_bumps",
    store_column="store_guid",
    parent="items",
    parent_key=("item_guid",),
    history=True,
    reads={
        **_COMMON,
        **_texts("prepared_device_id", "done_device_id"),
        "status": Reading.INTEGER,
        **dict.fromkeys(("prepared_local_time", "done_local_time"), Reading.TIME),
    },
)
DEVICES = Entity("devices", store_column="store_guid")
"""The kitchen's stations, with `id`, `name` and `function`. The feed need not have them."""
DEVICE_READS = _texts("id", "name")

BUILT_IN = (CUSTOMERS, ORDERS, ITEMS, BUMPS, DEVICES)
