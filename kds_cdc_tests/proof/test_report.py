"""The report as a file: whom it covers, and how it behaves in a browser."""

import re
import time
from pathlib import Path

from kds_cdc.catalog.tenants import Details
from kds_cdc.operations.report import page as report
from kds_cdc.operations.report.scope import choose
from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.commands import kds, kds_json
from kds_cdc_tests.orchestration.test_dev import page  # noqa: F401
from kds_cdc_tests.proof.support import SERVICE, TABLES
from kds_cdc_tests.source.binlog import Binlog
from kds_cdc_tests.truth import _Kitchen, execute, query

STORES = sorted(SERVICE.companies)
MARKUP = '"><img src=x>'
NOON, HOUR, DAY = 1_749_988_800, 3_600, 86_400


def orders(log, store, times):
    return [log.order(f"{store}-{at}", store, create_time=at, create_local_time=at - 5 * HOUR) for at in times]


def lunches(days):
    """Four hours of orders a day."""
    return [NOON + day * DAY + minute * 60 for day in range(days) for minute in range(0, 240, 10)]


def test_the_report_needs_only_its_file_and_shows_names_as_text(service, tmp_path, page):  # noqa: F811
    execute(service, f"UPDATE curated.kitchen_order_items SET station_name = 'Wok {MARKUP}' WHERE station = '1'")
    service.state.tenants.set_details({STORES[0]: Details(f"Pier {MARKUP}", f"West {MARKUP}")})
    written = kds_json("report", "-o", tmp_path / "report.html")
    purged = query(service, "SELECT order_guid FROM curated.kitchen_orders WHERE is_purged AND NOT is_voided")
    source = _Kitchen({table: SERVICE.truth(table) for table in TABLES})
    assert (written["stores"], written["orders"]) == (4, len(source.live("orders")) + len(purged))
    seen = []
    page.on("request", lambda request: seen.append(request.url))
    page.on("pageerror", seen.append)
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(Path(written["path"]).as_uri())
    assert page.get_by_text("Messages by outcome").is_visible()
    assert page.locator(".column i").first.bounding_box()["height"] > 1
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("button", name="Orders", exact=True).click()
    counts = list(map(int, page.locator("#stores td:nth-child(2)").all_inner_texts()))
    assert len(counts) == 4 and counts == sorted(counts, reverse=True)
    page.fill("#filter", STORES[0][:8].upper())
    page.locator("#stores tbody tr:visible a").click()
    assert page.locator("h1:visible").all_inner_texts() == [f"Pier {MARKUP}"]
    assert page.get_by_role("rowheader", name=f"Wok {MARKUP}").is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.get_by_role("link", name="All stores").click()
    assert page.locator("h1:visible").all_inner_texts() == ["Kitchen report"]
    assert page.locator("img").count() == 0
    assert seen == [Path(written["path"]).as_uri()]


def test_a_report_for_some_stores_names_no_other(service, tmp_path):
    path, company = tmp_path / "report.html", SERVICE.companies[STORES[0]]
    service.state.tenants.set_paused(STORES, paused=True)
    regions = dict(zip(STORES, ["East", "West", "East", None], strict=True))
    service.state.tenants.set_details({one: Details(f"Diner {one[:4]}", own) for one, own in regions.items()})
    of_company, east = {one for one in STORES if SERVICE.companies[one] == company}, {STORES[0], STORES[2]}
    for options, expected in [
        (["--company", company], of_company),
        (["--region", "east"], east),
        (["--region", "East", "--company", company], east & of_company),
        (["--tenant", STORES[1]], {STORES[1]}),
    ]:
        kds("report", *options, "-o", path)
        text = path.read_text("utf-8")
        assert {one for one in STORES if one in text or f"Diner {one[:4]}" in text} == expected
    assert "Their regions are: East, West." in kds("report", "--region", "North", "-o", path, status=1).stderr


def test_a_store_is_silent_only_if_others_went_on(any_backends, tmp_path):
    backends, log, path = any_backends, Binlog(), tmp_path / "report.html"
    register(backends, dict.fromkeys(["north", "south", "unopened"], "acme"))
    feed(backends, orders(log, "north", lunches(2)) + orders(log, "south", lunches(2)))
    assert report.write(backends, path).attention == []
    assert all(text in path.read_text("utf-8") for text in ("No order has been finished", "<p>unopened</p>"))

    feed(backends, orders(log, "north", lunches(4)[48:]))
    for scope in (choose(backends.state, [], None, None), choose(backends.state, ["south"], None, None)):
        assert report.write(backends, path, scope, days=1).attention == ["south has gone silent"]
        assert "No order since Mon 16 Jun, 10:50" in path.read_text("utf-8")


def test_orders_from_the_future_count_only_if_there_are_no_others(any_backends, tmp_path):
    backends, log, path = any_backends, Binlog(), tmp_path / "report.html"
    register(backends, dict.fromkeys(["north", "south"], "acme"))
    days_ahead = (int(time.time()) - NOON) // DAY + 10
    ahead = [at + days_ahead * DAY for at in lunches(4)]
    feed(backends, orders(log, "north", ahead) + orders(log, "south", ahead[:48]))
    written = report.write(backends, path)
    assert (written.orders, written.attention) == (144, ["south has gone silent"])

    feed(backends, orders(log, "north", lunches(1)) + orders(log, "south", lunches(1)))
    written = report.write(backends, path)
    assert (written.orders, written.attention) == (48, [])


def test_a_very_large_report_links_only_to_the_views_that_it_has(service, tmp_path, monkeypatch):
    monkeypatch.setattr(report, "MAX_STORE_VIEWS", 3)
    text = report.write(service, tmp_path / "report.html").path.read_text("utf-8")
    views = set(re.findall(r'id="store-(.*?)"', text))
    assert len(views) == 3 and views == set(re.findall(r'href="#store-(.*?)"', text))
    assert all(one in text for one in STORES)


def test_an_empty_installation_gets_a_report_that_says_how_to_start(backends, tmp_path):
    assert "kds-cdc tenants import" in report.write(backends, tmp_path / "report.html").path.read_text("utf-8")
