from itertools import permutations

import pytest

from kds_cdc_tests.captures import capture, feed, register, scrambled
from kds_cdc_tests.source.binlog import Binlog, field, rewritten
from kds_cdc_tests.source.support import STORES, causes, outcomes, promote, reconfigured, staged
from kds_cdc_tests.truth import CURATED, compare, exported, query


@pytest.fixture
def log(backends):
    register(backends, STORES)
    return Binlog()


def without_dashes(row):
    return {name: value.replace("-", "") if name.endswith("guid") and value else value for name, value in row.items()}


@pytest.mark.parametrize(("item_guid", "parts"), [(None, 1), ("", 3)], ids=["absent, in order", "empty, shuffled"])
def test_a_capture_in_the_vendors_shape_converges(backends, item_guid, parts):
    recorded = capture("service")
    stores = {guid: order["store_guid"] for guid, order in recorded.truth("orders").items()}

    def reshaped(table, row):
        if table == "item_bumps":
            del row["item_guid"]
            row |= {} if item_guid is None else {"item_guid": item_guid}
        if table == "items":
            row["store_guid"] = stores.get(row["order_guid"], "") if row["guid"] < "8" else ""
        return without_dashes(row)

    def change(_, envelope, schemas):
        table = envelope["source"]["table"]
        envelope |= {image: reshaped(table, envelope[image]) for image in ("before", "after") if envelope[image]}
        for fields in schemas:
            fields[:] = [one for one in fields if one["field"] != "item_guid" or item_guid is not None]
            fields += [{"field": "store_guid", "type": "string"}] if table == "items" else []

    bodies = rewritten(recorded.bodies, change)
    companies = {store.replace("-", ""): company for store, company in recorded.companies.items()}
    register(backends, companies)
    for part in scrambled(bodies, parts) if parts > 1 else [bodies]:
        promote(backends, part)
    feed(backends, [])
    source = {
        table: {key.replace("-", ""): reshaped(table, row) for key, row in recorded.truth(table).items()}
        for table in CURATED
    }
    assert compare(backends, source, companies) == []
    assert not causes(backends)


def test_a_bump_finds_its_item_in_every_arrival_order(backends, log):
    cases = list(enumerate(permutations(range(3))))
    sent = {
        n: [log.order(f"o{n}"), log.item(f"i{n}", f"o{n}", item_bump_guid=f"B{n}"), log.bump(f"b{n}")] for n, _ in cases
    }
    for turn in range(3):
        promote(backends, [sent[n][order[turn]] for n, order in cases])
    feed(backends, [])
    assert staged(backends, "item_bumps", "tenant_id") == {f"b{n}": "a" for n, _ in cases}
    assert outcomes(backends) == {"promoted": 18}


def test_guids_match_in_any_letter_case_but_not_without_their_dashes(backends, log):
    items = [log.item("cased", "AB-cd"), log.item("dashless", "abcd"), log.item("empty", ""), log.order("", "a")]
    feed(backends, [log.order("ab-CD", "A"), log.item("direct", "unseen", store_guid="B"), *items])
    assert staged(backends, "orders", "guid") == {"ab-cd": "ab-CD"}
    assert staged(backends, "items", "tenant_id") == {"cased": "a", "direct": "b"}
    assert causes(backends) == {("waiting", "missing_parent"): 2, ("quarantined", "missing_key"): 1}


def test_a_bump_that_two_tenants_claim_is_in_neither_until_one_lets_go(any_backends):
    register(any_backends, STORES)
    log = Binlog()

    def claim(store, bump, **columns):
        return log.item(f"{store}-{bump}", f"order-{store}", **{"item_bump_guid": bump} | columns)

    first = [log.order("order-a", "a"), log.order("order-b", "b"), log.bump("early"), claim("a", "early")]
    feed(any_backends, [*first, claim("a", "late"), claim("b", "late"), log.bump("between")])
    assert staged(any_backends, "item_bumps", "tenant_id") == {"early": "a"}

    feed(any_backends, [claim("b", "early"), log.bump("late"), claim("a", "between"), claim("b", "between")])
    assert staged(any_backends, "item_bumps") == {} and exported(any_backends, "kitchen_item_status_events") == []
    assert causes(any_backends) == {("quarantined", "ambiguous_tenant"): 3}
    assert outcomes(any_backends) == {"promoted": 8, "quarantined": 3}

    moved = log.item("b-between", "order-a", item_bump_guid="between")
    feed(any_backends, [claim("a", "early", is_deleted=1), claim("b", "late", item_bump_guid=""), moved])
    assert staged(any_backends, "item_bumps", "tenant_id") == {"early": "b", "late": "a", "between": "a"}
    assert outcomes(any_backends) == {"promoted": 14}


def test_routing_columns_count_in_any_letter_case_and_number_type(backends, log):
    def item(guid, order, is_deleted):
        row = {"GUID": guid, "Order_Guid": order, "Item_Bump_Guid": "x", "Is_Deleted": is_deleted}
        return log.send("items", row, types={"Is_Deleted": field("bytes", "data.Bits", length="8")})

    orders = [log.send("orders", {"GUID": store, "Store_Guid": store}) for store in STORES]
    feed(backends, [*orders, item("live", "b", "AA=="), item("voided", "a", "AQ=="), log.bump("x")])
    assert staged(backends, "item_bumps", "tenant_id") == {"x": "b"}


def test_a_dispute_is_counted_whatever_the_bump_was_waiting_for(backends, log):
    promote(backends, [log.order("o1"), log.order("o2", "b"), log.item("i1", "o1", item_bump_guid="x"), log.bump("x")])
    promote(backends, [log.order("o1", "unmapped")])
    promote(backends, [log.item("i2", "o2", item_bump_guid="x")])
    assert outcomes(backends) == {"promoted": 4, "waiting": 1, "quarantined": 1}

    promote(backends, [log.bump("x", item_guid="unseen")])
    assert outcomes(backends) == {"promoted": 4, "waiting": 3}


def test_a_row_that_loses_its_reference_stays_where_its_last_one_was(backends, log):
    cases = list(enumerate(permutations(range(3))))
    sent = {
        n: [log.order(f"o{n}", "a"), log.order(f"o{n}", "b"), log.send("orders", {"guid": f"o{n}"}, "d")]
        for n, _ in cases
    }
    for turn in range(3):
        promote(backends, [sent[n][order[turn]] for n, order in cases])
    feed(backends, [])
    rows = query(backends, "SELECT tenant_id, _deleted FROM staging.kds_orders")
    assert rows == [{"tenant_id": "b", "_deleted": True}] * len(cases)


def test_what_a_row_names_now_outranks_what_it_once_named(backends, log):
    promote(backends, [log.order("o1"), log.order("o2", "b"), log.item("i1", "o1"), log.bump("x", item_guid="i1")])
    unlinked = [log.item("i3", "o1"), log.item("i3", "", store_guid="b"), log.bump("x", item_guid="")]
    feed(backends, [*unlinked, log.item("i2", "o2", item_bump_guid="x")])
    assert staged(backends, "items", "tenant_id") == {"i1": "a", "i2": "b", "i3": "b"}
    assert staged(backends, "item_bumps", "tenant_id") == {"x": "b"}


def test_children_leave_with_their_order_even_for_an_unmapped_store(backends, log):
    feed(backends, [log.order("o"), log.item("i", "o", store_guid="a", item_bump_guid="x"), log.bump("x")])
    feed(backends, [log.order("o", "new")])
    for table, (name, _) in CURATED.items():
        assert query(backends, f"SELECT * FROM staging.kds_{table}") == exported(backends, name) == []

    register(backends, {"new": "north"})
    feed(backends, [])
    assert [staged(backends, table, "tenant_id") for table in ("items", "item_bumps")] == [{"i": "new"}, {"x": "new"}]
    assert outcomes(backends) == {"promoted": 4}


def test_waiting_expires_into_quarantine_and_is_still_released(backends, log):
    promote(backends, [log.item("i", "o1"), log.order("o2", "new")])
    assert outcomes(backends) == {"waiting": 2}
    feed(reconfigured(wait_seconds=0), [])
    assert causes(backends) == {("quarantined", "missing_parent"): 1, ("quarantined", "unmapped_store"): 1}

    register(backends, {"new": "north"})
    feed(backends, [log.order("o1")])
    assert staged(backends, "items", "tenant_id") == {"i": "a"}
    assert outcomes(backends) == {"promoted": 3}
