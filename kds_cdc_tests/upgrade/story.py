"""The messages on both sides of an upgrade. Each guid says what becomes of its row.

The installations in fixtures/releases hold every list here but AFTER_THE_UPGRADE. So add new messages at the end, and
only to that list.
"""

import json
from base64 import b64encode

NOON = 1_749_988_800
"""On 2025-06-15, in UTC."""

SETTINGS = """\
ignored_tables = ["audit_log"]
wait_seconds = 1576800000  # Fifty years: a message must still wait, however old the fixture is.
"""
TENANTS = """\
store_guid,company_id,database
north,acme,kds
south,acme,kds
east,acme,kds
west,zenith,zenith
"""
LAST_LAYER = {"north": "tenant_raw", "south": "normalized_load", "east": "staging", "west": "curated"}
"""How far each tenant's share of QUEUED has got."""

_TOTAL = {
    "type": "bytes",
    "name": "org.apache.kafka.connect.data.Decimal",
    "parameters": {"scale": "2", "connect.decimal.precision": "10"},
}
_TEXT, _NUMBER, _DATE = {"type": "string"}, {"type": "int32"}, {"type": "int32", "name": "io.debezium.time.Date"}
_COMMON = {"guid": _TEXT, "is_deleted": _NUMBER, "create_time": _NUMBER, "create_local_time": _NUMBER}
_COLUMNS = {
    "customers": {"store_guid": _TEXT, "name": _TEXT},
    "orders": dict.fromkeys(("store_guid", "customer_guid", "guest_table", "phone"), _TEXT)
    | {"total": _TOTAL, "business_date": _DATE},
    "items": {"order_guid": _TEXT, "item_bump_guid": _TEXT, "quantity": _NUMBER},
    "item_bumps": {"status": _NUMBER, "done_local_time": _NUMBER},
    "devices": {"store_guid": _TEXT, "name": _TEXT},
    "fryer_timers": {"store_guid": _TEXT},
    "audit_log": {},
}


class _Source:
    """A MySQL server with its connector. Each change is a second later and further on than the last."""

    def __init__(self):
        self._rows, self._changes = {}, 0

    def write(self, table, guid, **values):
        before = self._rows.get(guid)
        fresh = dict.fromkeys(_COMMON | _COLUMNS[table])
        fresh |= {"guid": guid, "is_deleted": 0, "create_time": NOON, "create_local_time": NOON}
        self._rows[guid] = (before or fresh) | values
        return self.event(table, "u" if before else "c", before, self._rows[guid])

    def order(self, name, store, **values):
        values = {"guest_table": "1", "total": _cents(1250), "business_date": NOON // 86_400} | values
        return self.write("orders", f"order-{name}", store_guid=store, **values)

    def ticket(self, name, store, seconds):
        """An order with one finished item. As at the vendor, only the item links the bump."""
        return [
            self.order(name, store),
            self.write("items", f"item-{name}", order_guid=f"order-{name}", item_bump_guid=f"bump-{name}", quantity=1),
            self.write("item_bumps", f"bump-{name}", status=2, done_local_time=NOON + seconds),
        ]

    def event(self, table, op, before=None, after=None):
        self._changes += 1
        ms = (NOON + self._changes) * 1000
        fields = [{"field": name, "optional": True, **kind} for name, kind in (_COMMON | _COLUMNS[table]).items()]
        images = [{"type": "struct", "field": name, "fields": fields} for name in ("before", "after")]
        source = {"connector": "mysql", "name": "vendor", "db": "kds", "table": table, "ts_ms": ms, "snapshot": "false"}
        source |= {"server_id": 1, "file": "mysql-bin.000007", "pos": 100 * self._changes, "row": 0}
        source |= {"gtid": f"5b1c7a52-0000-4000-8000-000000000001:{self._changes}"}
        payload = {"before": before, "after": after, "source": source, "op": op, "ts_ms": ms + 5}
        return _encode({"schema": {"type": "struct", "fields": images}, "payload": payload})


def _cents(amount):
    return b64encode(amount.to_bytes(2, signed=True)).decode()


def _encode(message):
    return json.dumps(message, separators=(",", ":"))


def resent(body):
    """The message as a connector sends it after a restart, an hour later."""
    message = json.loads(body)
    message["payload"]["ts_ms"] += 3_600_000
    return _encode(message)


_source = _Source()
_late = []
"""Old changes that arrive only after the upgrade. Each must lose."""

LOADED = [_source.write("customers", "customer-truncated", store_guid="north", name="Guest 1")]
_late += [_source.write("customers", "customer-truncated-late", store_guid="south", name="Guest 2")]
LOADED += [
    _source.event("customers", "t"),
    _source.write("customers", "customer-kept", store_guid="south", name="Guest 3"),
    _source.write("customers", "customer-erased", store_guid="north", name="Guest 4"),
    _source.order("erased", "north", customer_guid="customer-erased", phone="555-0104"),
    *_source.ticket("updated", "north", 300),
    *_source.ticket("moved", "north", 400),
    *_source.ticket("moving", "north", 500),
    *_source.ticket("moved-later", "east", 600),
    *_source.ticket("deleted", "south", 700),
]
# Each change is undone, so that `verify` finds no gap in the before images while the pair is missing.
_late += [
    _source.write("orders", guid, guest_table=table)
    for guid in ("order-updated", "order-moved", "order-deleted")
    for table in ("stale", "1")
]
LOADED += [
    _source.write("orders", "order-updated", guest_table="2", total=_cents(1999)),
    _source.write("orders", "order-moved", guest_table="2", store_guid="west"),
    _source.event("orders", "d", before={"guid": "order-deleted"}),
]
LOADED += [resent(LOADED[3])]

WAITING = [
    _source.write("items", "item-early", order_guid="order-awaited", quantity=2),
    _source.order("unmapped", "harbour"),
]
DISCARDED = [_source.order("discarded", "pier")]
QUARANTINED = [
    _source.write("devices", "device-1", store_guid="north", name="Grill"),
    _source.write("fryer_timers", "timer-1", store_guid="north"),
    _source.write("items", "item-undecodable", order_guid="order-updated", quantity="many"),
    '{"payload":{"before":null,"after":{"guid":"cut sh',
]
IGNORED = [_source.write("audit_log", "entry-1"), _encode({"ts_ms": NOON * 1000})]

BASELINE = [
    {"guid": guid, "store_guid": "south", "guest_table": "9", "total": "7.25", "business_date": "2025-06-14"}
    | {"is_deleted": 0, "create_time": NOON - 86_400, "create_local_time": NOON - 86_400}
    for guid in ("order-baseline", "order-baseline-deleted")
]
"""An extract of `orders`."""
BASELINE_TAKEN_AT = "2025-06-15T12:00:35"

QUEUED = [
    *(_source.order(f"queued-{store}", store) for store in LAST_LAYER),
    _source.write("orders", "order-moving", store_guid="south"),
]
PENDING = [
    *_source.ticket("pending", "east", 800),
    _source.write("orders", "order-queued-north", guest_table="2"),
]

AFTER_THE_UPGRADE = [
    *_late,
    _source.order("awaited", "east"),
    _source.write("orders", "order-moved-later", store_guid="west"),
    _source.write("item_bumps", "bump-moved", done_local_time=NOON + 450),
    _source.write("customers", "customer-erased", name="Guest 4 again"),
    _source.write("orders", "order-erased", guest_table="2", customer_guid=None, phone="555-0199"),
    _source.event("orders", "d", before={"guid": "order-baseline-deleted"}),
]
