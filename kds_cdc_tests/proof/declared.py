"""A small source with tables of every kind of key and route, and their declarations."""

from kds_cdc.backends import Backends
from kds_cdc.settings import Settings
from kds_cdc_tests.source.binlog import field

DECLARATIONS = """
[tables.payments]
key = "id"
parent = "orders"
parent_column = "order_guid"
personal = ["holder"]
history = true

[tables.refunds]
key = ["payment_id", "line"]
parent = "payments"
parent_column = "payment_id"
personal = ["note"]

[tables.visits]
key = "id"
store_column = "Site No"
customer_column = "guest"
personal = ["note"]
history = true

[tables.shifts]
key = ["tenant_id", "day"]
store_column = "tenant_id"
"""
STORES = {"a": "north", "b": "south", "12": "south"}
DAY = {"day": field("int32", "time.Date")}


def declare(home, text=DECLARATIONS, above=""):
    """The back ends, as the next process sees them."""
    home.mkdir(exist_ok=True)
    (home / "kds-cdc.toml").write_text(f"{above}\n{text}")
    return Backends(Settings.load())
