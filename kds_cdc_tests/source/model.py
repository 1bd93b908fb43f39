"""What docs/source.md promises for a history. It reads the changes in their true order, and knows no coordinates."""

from collections import defaultdict
from dataclasses import dataclass, field

AMBIGUOUS = "ambiguous"
_PARENT = {"items": ("orders", "order_guid"), "item_bumps": ("items", "item_guid")}


@dataclass
class Row:
    values: dict = field(default_factory=dict)
    is_gone: bool = False
    last_named: dict = field(default_factory=dict)
    """The last guid that each column has held."""
    bumps_named: set = field(default_factory=set)

    def names(self, column):
        return (self.values.get(column) or "").lower() or None

    @property
    def is_deleted(self):
        return self.is_gone or bool(self.values.get("is_deleted"))


class Model:
    def __init__(self, changes, mapped):
        self.mapped, self.tables = mapped, defaultdict(dict)
        for table, op, values in changes:
            if op == "t":
                for row in self.tables[table].values():
                    row.is_gone = True
                continue
            row = self.tables[table].setdefault(values["guid"].lower(), Row())
            row.values, row.is_gone = row.values if len(values) == 1 else values, op == "d"
            row.last_named |= {name: row.names(name) for name in values if name.endswith("_guid") and row.names(name)}
            row.bumps_named.add(row.names("item_bump_guid"))

    def store(self, table, key):
        if (row := self.tables[table].get(key)) is None:
            return None
        if table not in _PARENT:
            return row.last_named.get("store_guid")
        above, column = _PARENT[table]
        claimed = set()
        if table == "item_bumps" and not row.names(column):
            claimed = {self.store("items", item) for item in self.claimants(key)}
        if len(claimed) > 1:
            return AMBIGUOUS
        return (
            self.store(above, row.names(column))
            or next(iter(claimed), None)
            or row.names("store_guid")
            or self.store(above, row.last_named.get(column))
            or row.last_named.get("store_guid")
        )

    def claimants(self, bump):
        ranks = {
            key: (item.names("item_bump_guid") != bump, item.is_gone, item.is_deleted)
            for key, item in self.tables["items"].items()
            if bump in item.bumps_named
        }
        return [key for key, rank in ranks.items() if rank == min(ranks.values()) and self.store("items", key)]

    def placed(self, table):
        return {key: row for key, row in self.tables[table].items() if self.store(table, key) in self.mapped}

    def staged(self, table):
        rows = self.placed(table).items()
        return sorted((key, self.store(table, key), row.values.get("note"), row.is_gone) for key, row in rows)

    def is_live(self, table, key):
        row = self.placed(table).get(key)
        return (
            bool(row) and not row.is_deleted and (table != "items" or self.is_live("orders", row.names("order_guid")))
        )

    def live_items(self):
        return sorted((key, self.store("items", key)) for key in self.tables["items"] if self.is_live("items", key))

    def items_of(self, bump):
        """Those that name it now, in its own store."""
        if item := self.tables["item_bumps"][bump].names("item_guid"):
            return [item]
        naming = [key for key, item in self.tables["items"].items() if item.names("item_bump_guid") == bump]
        return [key for key in naming if self.store("items", key) == self.store("item_bumps", bump)]

    def live_bumps(self):
        return sorted(
            (bump, item)
            for bump in self.tables["item_bumps"]
            if self.is_live("item_bumps", bump)
            for item in self.items_of(bump) or sorted(self.claimants(bump))[:1]
            if self.is_live("items", item)
        )

    def live_orders(self):
        done = {}
        for key, bump in self.tables["item_bumps"].items():
            for item in self.items_of(key) if self.is_live("item_bumps", key) and bump.values["status"] == 2 else []:
                done[item] = max(done.get(item, 0), bump.values["done_local_time"])
        orders = []
        for key, order in self.tables["orders"].items():
            if self.is_live("orders", key):
                items = [item for item, _ in self.live_items() if self.tables["items"][item].names("order_guid") == key]
                ends = [done.get(item) for item in items]
                ticket = max(ends) - order.values["create_local_time"] if ends and all(ends) else None
                orders.append((key, self.store("orders", key), len(items), ticket))
        return sorted(orders)
