"""Values that connectors spell in unusual ways, or leave out."""

from base64 import b64encode
from datetime import date, datetime
from decimal import Decimal

import pytest

from kds_cdc.catalog.batches import Layer, unobserved
from kds_cdc.scheduling.replay import replay
from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.commands import kds, kds_json
from kds_cdc_tests.source.binlog import Binlog, decimal_field, encode, field, unscaled
from kds_cdc_tests.source.support import STORES, causes, held, outcomes, reconfigured, staged
from kds_cdc_tests.truth import exported, query

UNAVAILABLE = "__debezium_unavailable_value"
WHOLE = {"guid": "o", "store_guid": "a", "note": "no onions", "seats": 2, "destination": "bar"}
NULLS = dict.fromkeys(WHOLE)
PARTIAL_UPDATES = {
    "a placeholder": (WHOLE | {"note": UNAVAILABLE}, WHOLE | {"note": UNAVAILABLE, "seats": 3}),
    "a placeholder in binary": (WHOLE, WHOLE | {"note": b64encode(UNAVAILABLE.encode()).decode()}),
    "a placeholder in hexadecimal": (WHOLE, WHOLE | {"note": UNAVAILABLE.encode().hex()}),
    "a placeholder in a number": (WHOLE, WHOLE | {"seats": UNAVAILABLE}),
    "minimal": ({"guid": "o"}, {"guid": "o", "store_guid": "a", "seats": 3}),
    "minimal, without the key after": ({"guid": "o"}, {"seats": 3}),
    "minimal, with NULLs": (NULLS | {"guid": "o"}, NULLS | {"guid": "o", "store_guid": "a", "seats": 3}),
    "only the changed columns": (WHOLE, {"guid": "o", "store_guid": "a", "seats": 3}),
}


def with_schema_of(row, envelope):
    """The schema block lists the whole table, whatever the images hold."""
    head = encode(envelope | {"after": row}).partition(b'"payload":')[0]
    return head + b'"payload":' + encode(envelope, False) + b"}"


@pytest.mark.parametrize("schema", [True, False], ids=["schema", "schemaless"])
def test_a_partial_update_is_quarantined_and_overwrites_nothing(backends, schema):
    register(backends, STORES)
    log = Binlog(schema=schema)
    first = log.send("orders", WHOLE, "c")
    updates = [log.envelope("orders", "u", *images) for images in PARTIAL_UPDATES.values()]
    if schema:
        updates.append(log.envelope("orders", "u", None, {"guid": "o", "store_guid": "a"}))
    feed(backends, [first, *(with_schema_of(WHOLE, one) if schema else encode(one, False) for one in updates)])
    assert staged(backends, "orders")["o"].items() >= WHOLE.items()
    assert [(row.cause, row.key) for row in held(backends)] == [("partial_image", "o")] * len(updates)
    assert "binlog_row_image=FULL" in kds("status").stdout


def test_an_update_that_sets_a_value_to_null_is_not_partial(backends):
    register(backends, STORES)
    log, after = Binlog(), WHOLE | {"note": None, "destination": f"not {UNAVAILABLE}"}
    feed(backends, [log.send("orders", WHOLE, "c"), encode(log.envelope("orders", "u", WHOLE, after))])
    assert staged(backends, "orders")["o"].items() >= after.items()


@pytest.mark.parametrize("before", [{"guid": "o"}, NULLS | {"guid": "o"}, WHOLE | {"note": UNAVAILABLE}])
@pytest.mark.parametrize("arrival", [[[0, 1, 2]], [[0], [1], [2]], [[2], [1], [0]], [[0], [2], [1]]])
def test_a_partial_delete_applies_and_keeps_the_rows_last_values(backends, before, arrival):
    register(backends, STORES)
    log = Binlog(schema=False)
    bodies = [log.send("orders", WHOLE | {"seats": 1}, "c"), log.send("orders", WHOLE), log.send("orders", before, "d")]
    for part in arrival:
        feed(backends, [bodies[place] for place in part])
    for _ in ("as it arrived", "after a replay"):
        (row,) = query(backends, "SELECT * FROM staging.kds_orders")
        assert row.items() >= (WHOLE | {"_deleted": True, "_op": "d"}).items()
        assert replay(backends, Layer.LANDING_RAW, unobserved) == {}
    assert outcomes(backends) == {"promoted": 3}


def test_numbers_keep_every_digit_however_they_are_spelled(any_backends):
    register(any_backends, STORES)
    log, digits = Binlog(), "1234567890123456.7891"
    types = {
        "bare": decimal_field(20, 4),
        "quoted": decimal_field(20, 4),
        "count": field("int32"),
        "ratio": field("double"),
    }
    row = {"guid": "o", "store_guid": "a", "bare": "?", "quoted": digits, "count": "7", "ratio": "0.25"}
    schemaless = Binlog(schema=False)
    bodies = [
        log.send("orders", row, types=types),
        schemaless.order("untyped", exact="?", rough=0.1),
        log.item("typed", "o", quantity="2.50", create_time="1781280000"),
        schemaless.item("untyped", "o", quantity="3", is_deleted="0"),
    ]
    feed(any_backends, [body.replace(b'"?"', digits.encode()) for body in bodies])
    orders = staged(any_backends, "orders")
    assert [orders["o"][name] for name in types] == [Decimal(digits), Decimal(digits), 7, 0.25]
    assert (orders["untyped"]["exact"], orders["untyped"]["rough"]) == (Decimal(digits), 0.1)
    items = query(any_backends, "SELECT quantity, created_at, is_deleted FROM curated.kitchen_order_items ORDER BY 1")
    assert [tuple(item.values()) for item in items] == [(2.5, datetime(2026, 6, 12, 16), False), (3, None, False)]


ZERO_DATES = {
    "year_zero": (-719_528, field("int32", "time.Date")),
    "year_zero_ms": (-62_167_219_200_000, field("int64", "time.Timestamp")),
    "text_for_days": ("0000-00-00", field("int32", "time.Date")),
    "text_for_us": ("0000-00-00 00:00:00", field("int64", "time.MicroTimestamp")),
    "zoned": ("0000-00-00T00:00:00Z", field("string", "time.ZonedTimestamp")),
    "no_month": ("2026-00-15Z", field("string", "time.IsoDate")),
    "no_such_day": ("2026-02-30T12:00:00Z", field("string", "time.IsoTimestamp")),
}


def test_a_number_in_a_string_may_be_padded_or_signed(backends):
    register(backends, STORES)
    log, numbers = Binlog(), {"007": 7, "+7": 7, " 3": 3, "-.5": -0.5, "002.50": 2.5}
    bodies = [log.item(f"i{n}", "o", quantity=text) for n, text in enumerate([*numbers, "7 up"])]
    seats = log.send("orders", {"guid": "o", "store_guid": "a", "seats": "0042"}, types={"seats": field("int32")})
    feed(backends, [*bodies, seats])
    assert staged(backends, "items", "quantity") == {f"i{n}": value for n, value in enumerate(numbers.values())}
    assert staged(backends, "orders", "seats") == {"o": 42}
    assert [(row.key, row.cause) for row in held(backends)] == [("i5", "undecodable_value")]


def test_a_date_that_only_mysql_allows_becomes_null_and_is_flagged(any_backends):
    register(any_backends, STORES)
    row = {"guid": "o", "store_guid": "a", "good": 0} | {name: value for name, (value, _) in ZERO_DATES.items()}
    types = {"good": field("int32", "time.Date")} | {name: type_ for name, (_, type_) in ZERO_DATES.items()}
    feed(any_backends, [Binlog().send("orders", row, types=types)])
    found = staged(any_backends, "orders")["o"]
    assert [found[name] for name in types] == [date(1970, 1, 1), *[None] * len(ZERO_DATES)]
    assert found["_cut_columns"].split(",") == list(ZERO_DATES)
    assert kds_json("status")["rows_with_cut_text"] == 1


@pytest.mark.parametrize(("schema", "size"), [(True, 16), (False, 16), (True, 12)])
def test_binary_guids_that_differ_only_in_the_case_of_their_base64_stay_apart(backends, schema, size):
    store, one, other = (bytes([byte]) + bytes(size - 1) for byte in (9, 0, 104))
    encoded = {guid: b64encode(guid).decode() for guid in (store, one, other)}
    assert encoded[one].lower() == encoded[other].lower()
    register(backends, {store.hex(): "north"})
    log, types = (
        Binlog(schema=schema),
        dict.fromkeys(("guid", "store_guid", "order_guid", "customer_guid"), field("bytes")),
    )
    for guid in (one, other):
        order = {"guid": encoded[guid], "store_guid": encoded[store], "customer_guid": encoded[guid]}
        item = {"guid": encoded[guid], "order_guid": encoded[guid]}
        feed(backends, [log.send("orders", order, types=types), log.send("items", item, types=types)])
    found = query(backends, "SELECT order_guid, customer_guid, item_count FROM curated.kitchen_orders ORDER BY 1")
    assert [tuple(row.values()) for row in found] == [(guid.hex(), guid.hex(), 1) for guid in (one, other)]


@pytest.mark.parametrize("schema", [True, False], ids=["schema", "schemaless"])
def test_table_and_column_names_match_in_any_case(home, schema):
    backends, log = reconfigured(ignored_tables={"Signals"}), Binlog(schema=schema)
    register(backends, STORES)
    bodies = [
        log.send("Orders", {"guid": "o", "store_guid": "a", "note": "first"}),
        log.send("ORDERS", {"GUID": "o", "Store_Guid": "b", "NOTE": "second"}, db="KDS"),
        log.send("Items", {"Guid": "i", "ORDER_GUID": "o"}),
        log.send("items", {"guid": "j", "order_guid": "o"}),
        log.send("SIGNALS", {"id": 1}),
    ]
    feed(backends, bodies)
    assert query(backends, "SELECT tenant_id, note AS n FROM staging.kds_orders") == [{"tenant_id": "b", "n": "second"}]
    assert staged(backends, "items", "tenant_id") == {"i": "b", "j": "b"}
    assert outcomes(backends) == {"promoted": 4, "ignored": 1}


def ddl(log, statement, **source):
    envelope = log.envelope(None, None, None, None, **source)
    return encode({"source": envelope["source"], "ts_ms": envelope["ts_ms"], "ddl": statement}, False)


@pytest.mark.parametrize(
    ("statement", "takes_effect"),
    [
        ("TRUNCATE TABLE orders", True),
        ("/* by the nightly job */ truncate `kds`.`Orders` ;", True),
        ("-- note\nTRUNCATE\nTABLE`orders` /* generated by server */", True),
        ("TRUNCATE TABLE kds_test.orders", False),
        ("TRUNCATE TABLE orders_archive", False),
        ("ALTER TABLE orders TRUNCATE PARTITION p0", False),
        ("ALTER TABLE orders COMMENT 'TRUNCATE TABLE orders'", False),
        ("DROP TABLE IF EXISTS orders", False),
    ],
)
def test_a_truncate_that_comes_only_as_ddl_takes_effect(backends, statement, takes_effect):
    register(backends, STORES)
    log = Binlog()
    feed(backends, [log.order("before"), ddl(log, statement), log.order("after")])
    assert staged(backends, "orders").keys() == ({"after"} if takes_effect else {"before", "after"})
    assert causes(backends) == ({("quarantined", "other_database"): 1} if "kds_test" in statement else {})


def required(type_, default):
    return type_ | {"optional": False, "default": default}


ADDED = {
    "lane": (2, required(field("int32"), 7), 7),
    "is_priority": (False, required(field("boolean"), True), True),
    "destination": ("bar", required(field("string"), "it's \\ 1"), "it's \\ 1"),
    "fee": (unscaled(1), required(decimal_field(5, 2), unscaled(250)), Decimal("2.50")),
    "due": (1, required(field("int32", "time.Date"), 20_616), date(2026, 6, 12)),
    "stamped": (1, required(field("int64", "time.Timestamp"), 0), None),
    "nullable": (1, field("int32") | {"default": 7}, None),
}


@pytest.mark.parametrize("old_first", [True, False])
def test_older_rows_of_every_tenant_get_an_added_columns_default(any_backends, old_first):
    register(any_backends, STORES)
    log = Binlog()
    old = [log.order("old"), log.order("quiet", "b")]
    row = {"guid": "new", "store_guid": "a"} | {name: value for name, (value, _, _) in ADDED.items()}
    new = [log.send("orders", row, types={name: type_ for name, (_, type_, _) in ADDED.items()})]
    for part in (old, new) if old_first else (new, old):
        feed(any_backends, part)
    for _ in ("as it arrived", "after a replay"):
        rows = staged(any_backends, "orders")
        assert [[rows[key][name] for name in ADDED] for key in ("old", "quiet")] == [
            [one for *_, one in ADDED.values()]
        ] * 2
        priorities = {row["order_guid"]: row["is_priority"] for _, row in exported(any_backends, "kitchen_orders")}
        assert (rows["new"]["lane"], priorities) == (2, {"old": True, "quiet": True, "new": False})
        assert replay(any_backends, Layer.TENANT_RAW, unobserved) == {}


def test_a_default_reaches_no_row_of_a_renamed_or_dropped_column(backends):
    register(backends, STORES)
    log = Binlog()
    types = {"lane": required(field("int32"), 7), "server": required(field("string"), "nobody")}
    first = log.order("first", waiter="Ada")
    added = log.send("orders", {"guid": "added", "store_guid": "a", "server": "Bo", "lane": 2}, types=types)
    dropped = log.send("orders", {"guid": "dropped", "store_guid": "a", "server": "Cy"}, types=types)
    feed(backends, [first, added, dropped])
    found = {key: (row["server"], row["lane"]) for key, row in staged(backends, "orders").items()}
    assert found == {"first": (None, 7), "added": ("Bo", 2), "dropped": ("Cy", None)}


def test_status_says_when_schema_blocks_are_missing_and_what_to_do(backends, monkeypatch):
    def finding():
        return [one for one in kds_json("status")["findings"] if one["name"] == "no_schema_blocks"]

    register(backends, STORES)
    feed(backends, [Binlog().order("typed")])
    assert finding() == []
    feed(backends, [Binlog(schema=False).order("untyped", total="BOI=")])
    (found,) = finding()
    assert found["level"] == "warning" and "schemas.enable=true" in found["text"] and "column_types" in found["text"]
    monkeypatch.setenv("KDS_CDC_COLUMN_TYPES", '{"orders.total": "decimal(10,2)"}')
    assert finding()[0]["level"] == "ok"


def test_a_refusal_names_what_was_found(backends):
    log, row = Binlog(), {"guid": "o", "store_guid": "a", "total": 1}
    bodies = [
        log.send("orders", row, types={"total": decimal_field(2, 5)}),
        log.send("orders", row, types={"total": {"type": 5}}),
        b'{"specversion":"1.0","source":"/kds","data":{},"202-555-0184":1}',
        b"[1]",
    ]
    feed(backends, bodies)
    details = [row.detail for row in held(backends)]
    assert all("column total" in detail for detail in details[:2])
    assert details[2].endswith("keys are: specversion, source, data, ?.") and "an array" in details[3]
