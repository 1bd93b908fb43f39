"""The four source tables. Only their keys are required; every other column is taken as it comes."""

from pydantic import BaseModel, ConfigDict

from kds_cdc.model.column_types import DOUBLE, Columns, Kind

KEY_COLUMN = "guid"
STORE_COLUMN = "store_guid"
SOFT_DELETE_COLUMN = "is_deleted"
MAX_KEY_LENGTH = 64

_COMMON_NUMBERS = frozenset({SOFT_DELETE_COLUMN, "create_time", "create_local_time", "update_time"})


class Entity(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    """The source table."""
    curated_name: str
    curated_key: str
    parent: str | None = None
    """The entity whose tenant this one shares."""
    parent_column: str | None = None
    bump_column: str | None = None
    """Names a bump, which in the vendor's schema is the bump's only link to a tenant."""
    customer_column: str | None = None
    """Names the customer that `personal` columns describe."""
    personal: frozenset[str] = frozenset()
    """Columns that an erasure empties."""
    impersonal: frozenset[str] | None = None
    """If given, an erasure empties every column but these, so that it also covers columns that we don't know."""
    numbers: frozenset[str] = _COMMON_NUMBERS
    """Columns that curated tables compute with. A row in which one is no number is quarantined."""

    @property
    def staging_table(self) -> str:
        return f"staging.kds_{self.name}"

    @property
    def curated_table(self) -> str:
        return f"curated.{self.curated_name}"

    @property
    def references(self) -> frozenset[str]:
        """Columns that hold the guids by which rows are identified and routed."""
        return frozenset(filter(None, (KEY_COLUMN, STORE_COLUMN, self.parent_column, self.bump_column)))

    @property
    def guid_columns(self) -> frozenset[str]:
        return self.references | {self.customer_column or KEY_COLUMN}

    def is_personal(self, column: str) -> bool:
        return column.lower() in self.personal if self.impersonal is None else column.lower() not in self.impersonal

    def widened(self, known: Columns, seen: Columns) -> Columns:
        """Columns that hold the values of both. Names match without regard to case, as in MySQL."""
        columns, spelled = dict(known), {name.lower(): name for name in known}
        for spelling, type_ in seen.items():
            name = spelled.setdefault(spelling.lower(), spelling)
            columns[name] = columns.get(name, type_).widen(type_)
            if name.lower() in self.numbers and columns[name].kind is Kind.TEXT:
                columns[name] = DOUBLE
        return columns


ORDERS = Entity(
    name="orders",
    curated_name="kitchen_orders",
    curated_key="order_guid",
    customer_column="customer_guid",
    personal=frozenset({"phone", "user_info"}),
    numbers=_COMMON_NUMBERS | {"is_priority"},
)
ITEMS = Entity(
    name="items",
    curated_name="kitchen_order_items",
    curated_key="item_guid",
    parent="orders",
    parent_column="order_guid",
    bump_column="item_bump_guid",
    numbers=_COMMON_NUMBERS | {"is_priority", "quantity"},
)
BUMPS = Entity(
    name="item_bumps",
    curated_name="kitchen_item_status_events",
    curated_key="bump_guid",
    parent="items",
    parent_column="item_guid",
    numbers=_COMMON_NUMBERS | {"status", "prepared_local_time", "done_local_time"},
)
CUSTOMERS = Entity(
    name="customers",
    curated_name="customers",
    curated_key="customer_guid",
    customer_column=KEY_COLUMN,
    impersonal=_COMMON_NUMBERS | {KEY_COLUMN, STORE_COLUMN, "upload_time", "update_device"},
)

ENTITIES = {entity.name: entity for entity in (CUSTOMERS, ORDERS, ITEMS, BUMPS)}
"""Parents come before their children."""
