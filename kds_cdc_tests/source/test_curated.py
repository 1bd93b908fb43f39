from datetime import date, datetime

from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.source.binlog import Binlog, encode
from kds_cdc_tests.source.support import STORES, reconfigured
from kds_cdc_tests.truth import exported, query

UTC = 1_781_316_000
"""2026-06-13 02:00, which is 21:00 the day before in the store."""
LOCAL = UTC - 5 * 3_600
CREATED = {"create_time": UTC, "create_local_time": LOCAL}


def curated(backends, table, *key):
    rows = query(backends, f"SELECT * FROM curated.{table}")
    by_key = {tuple(row[name] for name in key) if key[1:] else row[key[0]]: row for row in rows}
    assert len(by_key) == len(rows)
    return by_key


def has(row, **wanted):
    assert {name: row[name] for name in wanted} == wanted


def bumped(log, guid, status, prepared, done, station=2, **columns):
    times = {"prepared_local_time": prepared and LOCAL + prepared, "done_local_time": done and LOCAL + done}
    stations = {"prepared_device_id": prepared and station, "done_device_id": done and station + 1}
    return log.bump(guid, status=status, **times | stations | CREATED | columns)


def test_an_analyst_gets_times_counts_and_stations(any_backends):
    register(any_backends, STORES)
    log = Binlog()
    bodies = [
        log.send("customers", {"guid": "C1", "store_guid": "a", "name": "Zoë", "zip": "00501"}),
        log.order("Done", customer_guid="C1", is_priority=127, update_time=UTC + 1, **CREATED),
        log.item("soup", "done", item_bump_guid="shared", device_id=4, quantity=2, **CREATED),
        log.item("bread", "done", item_bump_guid="shared", device_id=0, **CREATED),
        log.item("steak", "done", **CREATED),
        log.item("voided", "done", is_deleted=1, **CREATED),
        bumped(log, "shared", 2, 60, 90),
        bumped(log, "first try", 2, 100, 120, station=8, item_guid="steak"),
        bumped(log, "second try", 2, 200, 300, station=5, item_guid="steak"),
        log.order("open", customer_guid="", **CREATED),
        log.item("recalled", "open", **CREATED),
        bumped(log, "recall", 1, 30, 45, item_guid="recalled"),
        log.item("no clock", "open", **CREATED),
        bumped(log, "no clock", 2, 0, 50, item_guid="no clock", create_local_time=0),
        log.order("cancelled", is_deleted=1, **CREATED),
        log.item("unwanted", "cancelled", **CREATED),
        log.order("bare"),
    ]
    feed(any_backends, bodies)

    orders = curated(any_backends, "kitchen_orders", "order_guid")
    has(orders["done"], created_at=datetime(2026, 6, 13, 2), created_at_local=datetime(2026, 6, 12, 21))
    has(orders["done"], business_date=date(2026, 6, 12), updated_at=datetime(2026, 6, 13, 2, 0, 1))
    has(orders["done"], done_at=datetime(2026, 6, 13, 2, 5), done_at_local=datetime(2026, 6, 12, 21, 5))
    has(orders["done"], item_count=3, done_item_count=3, voided_item_count=1, prep_seconds=200, ticket_seconds=300)
    has(orders["done"], customer_guid="c1", is_priority=True, company_id="north", source_system="kds_cdc")
    has(orders["open"], customer_guid=None, item_count=2, done_item_count=1, ticket_seconds=None, done_at=None)
    has(orders["bare"], created_at=None, business_date=None, item_count=0, server_name=None, is_deleted=False)
    has(curated(any_backends, "customers", "customer_guid")["c1"], name="Zoë", zip="00501", email=None)

    items = curated(any_backends, "kitchen_order_items", "item_guid")
    has(items["soup"], station="4", prepared_station="2", done_station="3", quantity=2, ticket_seconds=90)
    has(items["bread"], station=None, prepared_at=datetime(2026, 6, 13, 2, 1), prep_seconds=60)
    has(items["steak"], prepared_station="5", done_station="6", ticket_seconds=300)
    has(items["recalled"], prep_seconds=30, done_at=None, done_station=None)
    has(items["unwanted"], is_deleted=True, is_voided=False)

    events = curated(any_backends, "kitchen_item_status_events", "bump_guid", "item_guid", "status")
    assert {key[1:] for key in events if key[0] == "shared"} == {("soup", 1), ("soup", 2), ("bread", 1), ("bread", 2)}
    has(events["recall", "recalled", 1], is_current=True, status_name="prepared", station="2", order_guid="open")
    has(events["recall", "recalled", 2], is_current=False, occurred_at=datetime(2026, 6, 13, 2, 0, 45))
    has(items["no clock"], done_at=datetime(2026, 6, 13, 2, 0, 50))


def test_a_row_that_changes_day_leaves_its_old_day_in_the_export(any_backends):
    def days():
        files = exported(any_backends, "kitchen_orders")
        return sorted((row["order_guid"], key.partition("/dt=")[2][:10]) for key, row in files)

    register(any_backends, STORES)
    log = Binlog()
    feed(any_backends, [log.order("local", **CREATED), log.order("utc", create_time=UTC), log.order("unset")])
    assert days() == [("local", "2026-06-12"), ("unset", "1970-01-01"), ("utc", "2026-06-13")]
    feed(any_backends, [log.order("local", create_local_time=LOCAL + 2 * 86_400), log.order("unset", create_time=UTC)])
    assert days() == [("local", "2026-06-14"), ("unset", "2026-06-13"), ("utc", "2026-06-13")]


def test_a_customer_who_is_gone_from_the_source_keeps_no_personal_value(any_backends):
    def customer(guid, op="c", **columns):
        return log.send("customers", {"guid": guid, "store_guid": "a", **person, "upload_time": 7, **columns}, op)

    def values():
        rows = curated(backends, "customers", "customer_guid")
        files = {row["customer_guid"]: row for _, row in exported(backends, "customers")}
        assert {guid: {name: row[name] for name in rows[guid]} for guid, row in files.items()} == rows
        assert {row["upload_time"] for row in rows.values()} == {7}
        return {guid: {name: row[name] for name in person if row[name]} for guid, row in rows.items()}

    backends, log = reconfigured(carried_columns=["customers.birthday", "customers.upload_time"]), Binlog()
    person = {"name": "Zoë", "email": "zoe@example.com", "external_id": "17", "birthday": "1990-01-02"}
    register(backends, STORES)
    feed(backends, [customer("kept"), customer("hidden", is_deleted=1), customer("gone"), customer("gone", "d")])
    assert values() == {"kept": person, "hidden": person, "gone": {}}
    feed(backends, [encode(log.envelope("customers", "t", None, None)), customer("gone")])
    assert values() == {"kept": {}, "hidden": {}, "gone": person}


def test_a_change_of_one_order_leaves_a_shared_bump_right_for_the_item_of_another(backends):
    log = Binlog()
    register(backends, {"a": "company"})
    items = [log.item(f"item-{n}", f"order-{n}", item_bump_guid="shared") for n in (1, 2)]
    feed(backends, [log.order("order-1"), log.order("order-2"), *items, log.bump("shared", status=0)])
    feed(backends, [log.order("order-1", is_deleted=1)])
    rows = query(
        backends, "SELECT item_guid, order_guid, is_deleted FROM curated.kitchen_item_status_events ORDER BY 1"
    )
    assert [tuple(row.values()) for row in rows] == [("item-1", "order-1", True), ("item-2", "order-2", False)]
