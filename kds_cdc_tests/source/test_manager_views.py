from datetime import date

import pytest

from kds_cdc.catalog.batches import unobserved
from kds_cdc.catalog.tenants import Details, Tenant
from kds_cdc.operations.tenants.move import move
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.source.shifts import HOUR, Shift, timestamp
from kds_cdc_tests.source.support import STORES, reconfigured
from kds_cdc_tests.source.test_curated import curated, has
from kds_cdc_tests.truth import exported, query


def rows(backends, columns, rest):
    return [tuple(row.values()) for row in query(backends, f"SELECT {columns} FROM curated.{rest}")]


def test_every_recall_shows_however_late_or_often_it_arrives(any_backends):
    register(any_backends, STORES)
    shift = Shift()
    shift.device(0, "grill", 1, "Grill")
    shift.order(0, "order", "steak", "burger")
    shift.order(0, "other", "fries", station=2)
    shift.serve(50, "burger")
    shift.write(60, "item_bumps", "burger", upload_time=5)
    first = shift.take()
    for at, step in enumerate((shift.prepare, shift.serve, shift.recall, shift.serve, shift.recall, shift.serve), 1):
        step(at * 100, "steak")
    *older, latest = shift.take()
    feed(any_backends, [*first, latest])
    has(curated(any_backends, "kitchen_orders", "order_guid")["order"], recall_count=0, ticket_seconds=600)
    feed(any_backends, [*older[::-1], *older])

    assert rows(any_backends, "order_guid, recall_count", "kitchen_orders ORDER BY 1") == [("order", 2), ("other", 0)]
    columns = "change_number, previous_status, status_name, is_recall, occurred_at, occurred_at_local"
    steps = [(None, "prepared", False), *[(1, "done", False), (2, "prepared", True)] * 2, (1, "done", False)]
    assert rows(any_backends, columns, "item_status_changes WHERE item_guid = 'steak' ORDER BY 1") == [
        (n, *step, timestamp(shift.start + n * 100), timestamp(shift.local(n * 100))) for n, step in enumerate(steps, 1)
    ]
    assert rows(any_backends, "status", "item_status_changes WHERE item_guid = 'burger'") == [(2,)]
    columns = "station, station_name, items, recalled_items, recalls, share_recalled"
    assert rows(any_backends, columns, "recalls_by_station ORDER BY 1") == [
        ("1", "Grill", 2, 1, 2, 0.5),
        ("2", "2", 1, 0, 0, 0),
    ]


def test_a_ticket_is_open_from_its_creation_until_it_is_done(any_backends):
    register(any_backends, STORES)
    shift = Shift()
    tickets = {"quick": (10, 50), "usual": (0, 180), "long": (30, 4_000), "abandoned": (100, None)}
    for name, (ordered, done) in tickets.items():
        shift.order(ordered, name, name)
        if done:
            shift.serve(done, name)
    shift.order(0, "cancelled", "unwanted")
    shift.write(200, "orders", "cancelled", is_deleted=1)
    shift.order(3 * HOUR, "just now", "cooking")
    feed(any_backends, shift.take())

    spans = [(at, done or at + 2 * HOUR, not done) for at, done in tickets.values()] + [(3 * HOUR, 3 * HOUR + 1, True)]
    wanted = []
    for minute in range(0, 4 * HOUR, 60):
        if waiting := [(minute - at, never) for at, end, never in spans if at <= minute < end]:
            ages, unfinished = zip(*waiting, strict=True)
            late = sum(age > 600 for age in ages)
            wanted.append((timestamp(shift.local(minute)), len(ages), late, sum(unfinished), max(ages)))
    columns = "minute_at_local, open_tickets, late_tickets, unfinished_tickets, oldest_ticket_seconds"
    assert rows(any_backends, columns, "open_tickets_by_minute ORDER BY 1") == wanted


def test_a_station_takes_its_devices_name_whenever_that_comes(backends):
    def names():
        found = sorted((row["item_guid"], row["station_name"]) for _, row in exported(backends, "kitchen_order_items"))
        assert found == rows(backends, "item_guid, station_name", "kitchen_order_items ORDER BY 1")
        return [name for _, name in found]

    def batches():
        return rows(backends, "curated_batch_id", "kitchen_order_items ORDER BY item_guid")

    register(backends, STORES)
    shift, elsewhere = Shift(), Shift(store="b")
    shift.order(0, "one", "burger")
    shift.order(0, "two", "fries", station=2)
    elsewhere.device(0, "theirs", 1, "Wok")
    feed(backends, shift.take() + elsewhere.take())
    assert names() == ["1", "2"]
    before = batches()

    shift.device(10, "tablet", 1, "Grill")
    feed(backends, shift.take())
    assert names() == ["Grill", "2"]
    assert [old == new for old, new in zip(before, batches(), strict=True)] == [False, True]
    shift.device(20, "replacement", 1, "Chef's grill")
    shift.delete(30, "devices", "tablet")
    feed(backends, shift.take())
    assert names() == ["Chef's grill", "2"]
    assert rows(backends, "station_name", "performance_by_station ORDER BY station") == [("Chef's grill",), ("2",)]

    backends = reconfigured(ignored_tables={"devices"})
    feed(backends, [])
    assert names() == ["1", "2"]


def test_a_new_start_of_day_moves_a_late_night_to_the_day_before(any_backends):
    register(any_backends, STORES)
    bodies = []
    for store in STORES:
        shift = Shift("2026-06-13 08:00", store=store)  # 03:00 on its clock
        shift.order(HOUR - 1, f"{store} night", f"{store} snack")
        shift.order(HOUR, f"{store} morning")
        bodies += shift.take()
    feed(any_backends, bodies)
    details = Details("Joe's \\ Diner", None, "America/Chicago", "04:00")
    any_backends.state.describe_tenants({"a": details})
    feed(any_backends, [])

    assert rows(any_backends, "*", "tenants ORDER BY 1") == [
        ("a", "north", details.name, None, "America/Chicago", "04:00"),
        ("b", "south", None, None, None, "00:00"),
    ]
    days = {row["order_guid"]: key.partition("/dt=")[2][:10] for key, row in exported(any_backends, "kitchen_orders")}
    assert days == dict.fromkeys(("a morning", "b night", "b morning"), "2026-06-13") | {"a night": "2026-06-12"}
    has(curated(any_backends, "kitchen_order_items", "item_guid")["a snack"], business_date=date(2026, 6, 12))


def test_a_tenants_details_move_with_it(backends):
    register(backends, STORES)
    backends.state.describe_tenants({"a": Details("Harbor")})
    log = [Shift(store=store) for store in STORES]
    for shift in log:
        shift.order(0, shift.store)
    feed(backends, [body for shift in log for body in shift.take()])
    assert move(backends, Tenant("a", "west", "other"), unobserved) == {}
    assert rows(backends, "tenant_id, company_id, name", "tenants") == [("b", "south", None), ("a", "west", "Harbor")]


@pytest.mark.parametrize("name", ["tenants", "item_status_changes", "recalls_by_station"])
def test_no_declared_table_can_take_a_curated_name(name):
    with pytest.raises(ValueError, match=f"curated.{name} is one of the pipeline's own"):
        Settings(tables={name: {"store_column": "store_guid"}})
