import pytest

from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.source.shifts import HOUR, Shift, timestamp
from kds_cdc_tests.source.support import STORES, reconfigured
from kds_cdc_tests.source.test_curated import curated, has
from kds_cdc_tests.truth import query

CHANGES = [
    ("2026-03-08 07:00", "America/New_York"),
    ("2026-11-01 06:00", "America/New_York"),
    ("2026-03-29 01:00", "Europe/Berlin"),
    ("2026-10-25 01:00", "Europe/Berlin"),
    ("2026-04-05 03:00", "America/Santiago"),
    ("2026-04-04 15:00", "Australia/Lord_Howe"),
    ("2026-10-03 15:30", "Australia/Lord_Howe"),
    ("2026-11-01 09:00", "America/Phoenix"),
]
"""Moments in UTC at which the clocks change, except in Phoenix."""
TICKETS = [
    (-900, -600, -1),
    (-300, -100, 0),
    (-300, 100, 200),
    (10, 20, 30),
    (-3_000, -2_900, 590),
    (-5_000, -9, 4_000),
]
"""When each was ordered, prepared and done, in seconds from the change."""


def through_the_changes(backends):
    register(backends, STORES)
    wanted, bodies = {}, []
    for start, zone in CHANGES:
        shift = Shift(start, zone)
        for ordered, prepared, done in TICKETS:
            shift.order(ordered, name := f"{start} {ordered} {prepared}", name)
            shift.prepare(prepared, name)
            shift.serve(done, name)
            wanted[name] = (timestamp(shift.start + prepared), prepared - ordered)
            wanted[name] += (timestamp(shift.start + done), done - ordered)
        bodies += shift.take()
    feed(backends, bodies)
    items = curated(backends, "kitchen_order_items", "item_guid")
    columns = ("prepared_at", "prep_seconds", "done_at", "ticket_seconds")
    assert {name: tuple(item[column] for column in columns) for name, item in items.items()} == wanted
    return wanted


def test_times_are_right_across_a_change_of_the_clocks_with_no_zone_on_record(any_backends):
    wanted = through_the_changes(any_backends)
    for table in ("kitchen_item_status_events", "item_status_changes"):
        found = {key: row["occurred_at"] for key, row in curated(any_backends, table, "item_guid", "status").items()}
        assert found == {(name, 1 + n): times[2 * n] for name, times in wanted.items() for n in (0, 1)}


def test_times_are_right_without_a_history_of_bumps(home):
    backends = reconfigured(tables={"item_bumps": {"history": False}})
    through_the_changes(backends)
    assert query(backends, "SELECT DISTINCT recall_count FROM curated.kitchen_orders") == [{"recall_count": None}]
    for name in ("item_status_changes", "recalls_by_station"):
        assert query(backends, f"SELECT * FROM curated.{name}") == []


def test_an_order_ends_with_the_item_that_was_really_last(backends):
    register(backends, STORES)
    shift = Shift(*CHANGES[1])
    shift.order(-120, "order", "early", "late")
    shift.serve(-60, "early")
    shift.serve(-50, "late")
    shift.recall(20, "late")
    shift.serve(120, "late")
    feed(backends, shift.take())
    order = curated(backends, "kitchen_orders", "order_guid")["order"]
    has(order, ticket_seconds=240, done_at=timestamp(shift.start + 120), done_at_local=timestamp(shift.local(120)))
    (recall,) = query(backends, "SELECT * FROM curated.item_status_changes WHERE is_recall")
    has(recall, occurred_at=timestamp(shift.start + 20), occurred_at_local=timestamp(shift.local(20)))
    minutes = query(backends, "SELECT minute_at, minute_at_local FROM curated.open_tickets_by_minute ORDER BY 1")
    assert [tuple(row.values()) for row in minutes] == [
        (timestamp(shift.start + at), timestamp(shift.local(at))) for at in (-120, -60, 0, 60)
    ]


@pytest.mark.parametrize("history", [True, False])
def test_late_writes_and_wrong_clocks_are_no_change_of_the_clocks(home, history):
    backends = reconfigured(tables={"item_bumps": {"history": history}})
    register(backends, STORES)
    shift = Shift()
    written_and_done = {"late": (HOUR + 300, 300), "slow": (100, -400), "fast": (100, 700), "long": (HOUR, HOUR)}
    for name, (written, done) in written_and_done.items():
        shift.order(0, name, name)
        shift.prepare(50, name)
        shift.write(written, "item_bumps", name, status=2, done_local_time=shift.local(done))
    feed(backends, shift.take())
    orders = curated(backends, "kitchen_orders", "order_guid")
    assert {name: (row["prep_seconds"], row["ticket_seconds"]) for name, row in orders.items()} == {
        name: (50, done) for name, (_, done) in written_and_done.items()
    }
