"""What the report's charts tell a reader: each bar's colour, as the browser paints it, is looked up in the key."""

from functools import partial

import pytest

from kds_cdc_tests.commands import kds
from kds_cdc_tests.orchestration.test_dev import page  # noqa: F401
from kds_cdc_tests.source.binlog import Binlog

NOON = 1_749_988_800
FIVE_HOURS = 18_000
"""The default target is 600 seconds."""

_READ_CHART = """figure => {
  const colour = element => getComputedStyle(element).backgroundColor;
  const key = new Map([...figure.querySelectorAll(".key i")].map(i => [colour(i), i.parentElement.textContent]));
  return [...figure.querySelectorAll("[role=img]:has(i)")].map(mark => {
    const seen = {}, side = mark.matches(".column") ? "height" : "width";
    let covered = 0;
    for (const fill of [...mark.querySelectorAll("i")].reverse()) {
      const length = fill.getBoundingClientRect()[side];
      if (length > covered) seen[key.get(colour(fill)) ?? "not in the key"] = length - covered;
      covered = Math.max(covered, length);
    }
    return Object.fromEntries(Object.entries(seen).map(([meaning, length]) => [meaning, length / covered]));
  });
}"""

_READ_HEAT_MAP = """figure => {
  const colour = element => getComputedStyle(element).backgroundColor;
  const key = new Map([...figure.querySelectorAll(".scale i")].map(i => [colour(i), i.textContent]));
  return [...figure.querySelectorAll("tbody tr")].map(
    ({ cells: [name, cell] }) => [name.textContent, cell.textContent, key.get(colour(cell)) ?? null]);
}"""


def read_chart(tab, title):
    """For each bar that is drawn, the share of its length that has each meaning."""
    bars = tab.locator("main figure", has=tab.get_by_role("heading", name=title, exact=True)).evaluate(_READ_CHART)
    return [{meaning: round(share, 2) for meaning, share in bar.items()} for bar in bars]


@pytest.fixture
def report(home, tmp_path, request):
    """`report(store=[ticket seconds, ...])` opens their report, and gives a reader of its charts."""

    def open_report(**tickets):
        log, bodies, created = Binlog(), [], {"create_time": NOON, "create_local_time": NOON}
        for store, times in tickets.items():
            kds("tenants", "add", store, "acme")
            for number, seconds in enumerate(times):
                guid = f"{store}-{number}"
                bodies += [
                    log.order(guid, store, **created),
                    log.item(f"item-{guid}", guid, device_id=1, **created),
                    log.bump(f"bump-{guid}", item_guid=f"item-{guid}", status=2, done_local_time=NOON + seconds),
                ]
        kds("ingest", "-", input=b"\n".join(bodies))
        kds("report", "-o", tmp_path / "report.html")
        # The browser starts last: Dagster cannot close its event loop while Playwright's runs in this thread.
        tab = request.getfixturevalue("page")
        tab.goto((tmp_path / "report.html").as_uri())
        return partial(read_chart, tab)

    return open_report


def test_only_tickets_within_the_target_are_painted_so(report):
    chart = report(north=[60, 600, 600, 601, FIVE_HOURS], south=[3_600])
    # The first bar spans a quarter of an hour, so the target falls inside it.
    assert chart("Finished orders by ticket time") == [
        {"within target": 0.75, "slower": 0.25},
        {"slower": 1},
        {"slower": 1},
    ]


def test_a_heat_map_paints_each_share_as_its_key_does_and_few_tickets_not_at_all(report, request):
    report(fast=[600] * 5, mixed=[600, 600, 600, 601, 601], slow=[601] * 5, tiny=[601] * 4)
    rows = request.getfixturevalue("page").locator("#hours").evaluate(_READ_HEAT_MAP)
    assert rows == [["slow", "100", "75+"], ["tiny", "·", None], ["mixed", "40", "30"], ["fast", "0", "0"]]


def test_a_90th_percentile_is_not_painted_as_a_median_of_zero(report):
    chart = report(north=[0, 0, FIVE_HOURS])
    assert chart("Time to prepare, by station") == [{"90th percentile": 1}]
