"""`kds-cdc tables` works declarations out from landed messages."""

import tomllib

from kds_cdc.operations.discovery import samples
from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.commands import kds, kds_json
from kds_cdc_tests.proof.declared import declare
from kds_cdc_tests.source.binlog import Binlog, encode
from kds_cdc_tests.source.support import outcomes, promote, staged

STORES = {"store-a": "north", "store-b": "south"}


def inserts(log, table, columns, *rows):
    return [log.send(table, dict(zip(columns.split(), row, strict=True)), "c") for row in rows]


def suggested():
    return tomllib.loads(kds("tables", "--toml").stdout).get("tables", {})


def listed(*options):
    return {
        one["name"]: (one["status"], one["messages"], one["quarantined"])
        for one in kds_json("tables", *options)["tables"]
    }


def test_the_printed_declarations_load_every_table(backends, home):
    log = Binlog()
    register(backends, STORES)
    bodies = [
        log.send("customers", {"guid": "ann", "store_guid": "store-a"}),
        *(log.order("o1", "store-a"), log.order("o2", "store-b"), log.item("i1", "o1")),
        *inserts(log, "stores", "guid name", ("STORE-A", "Quayside"), ("store-b", "Uptown")),
        *inserts(
            log, "hours", "site day opens", ("store-a", 1, "09:00"), ("store-a", 2, "10:00"), ("store-b", 1, "11:00")
        ),
        *inserts(log, "breaks", "id site day", (1, "store-a", 2)),
        *inserts(log, "extras", "guid store_guid order_guid line", ("e1", "store-a", "o1", "i1")),
        *inserts(log, "payments", "bill id contact", ("o1", 1, "ann@example.com"), ("o2", 2, None)),
        *inserts(log, "refunds", "id quantity payment_id", (1, 1, 2), (2, 2, 2)),
        *inserts(log, "points", "id store buyer phone", (1, "store-a", "ann", "5550100"), (1, "store-b", None, None)),
    ]
    feed(backends, bodies + bodies[-3:])
    assert suggested() == {
        "stores": {"key": ["guid"], "store_column": "guid"},
        "hours": {"key": ["site", "day"], "store_column": "site"},
        "breaks": {"key": ["id"], "store_column": "site"},
        "extras": {"key": ["guid"], "parent": "items", "parent_column": "line"},
        "payments": {"key": ["id"], "parent": "orders", "parent_column": "bill", "personal": ["contact"]},
        "refunds": {"key": ["id"], "parent": "payments", "parent_column": "payment_id"},
        "points": {"key": ["id", "store"], "store_column": "store", "customer_column": "buyer", "personal": ["phone"]},
    }
    assert (listed()["orders"], listed()["hours"]) == (("built in", 2, 0), ("undeclared", 3, 3))
    printed = kds("tables").stdout + kds("tables", "--json").stdout
    assert not [value for value in ("Quayside", "example.com", "5550100", "store-a", "09:00") if value in printed]

    backends = declare(home, kds("tables", "--toml").stdout)
    assert listed()["hours"][0] == "backfilling"
    feed(backends, [])
    assert outcomes(backends) == {"promoted": len(bodies), "duplicate": 3}
    assert staged(backends, "refunds", "tenant_id") == {"1": "store-b", "2": "store-b"}
    assert (listed()["hours"], suggested()) == (("declared", 3, 0), {})


def test_a_parent_with_a_composite_key_is_found(home):
    backends, log = declare(home), Binlog()
    register(backends, STORES)
    promote(backends, inserts(log, "refunds", "payment_id line", (7, 1)))
    promote(backends, inserts(log, "reasons", "id refund_line payment_id", (1, 1, 7)))
    assert suggested()["reasons"] == {
        "key": ["id"],
        "parent": "refunds",
        "parent_column": ["payment_id", "refund_line"],
    }


def test_updates_alone_show_that_a_column_is_no_key(backends):
    log = Binlog()
    register(backends, STORES)
    rows = [{"store_guid": "store-a", "shelf": shelf, "stock": 5} for shelf in (1, 2, 3)]
    promote(backends, [encode(log.envelope("stock", "u", row, row | {"stock": 4})) for row in rows])
    assert suggested()["stock"]["key"] == ["store_guid", "shelf"]


def test_what_cannot_be_worked_out_or_declared_is_only_a_comment(backends):
    log = Binlog()
    register(backends, STORES)
    names = ("x]\n[tables.y\x1b[2J", "live_orders")
    unusable = [body for name in names for body in inserts(log, name, "guid store_guid", ("g", "store-a"))]
    keyless = inserts(log, "log", "store_guid", ("store-a",), ("store-a",))
    odd = [Binlog(schema=False).send("odd", [1]), log.send("emptied", None, "t")]
    promote(backends, [*unusable, *keyless, *odd, *inserts(log, "taxes", "id rate", (1, 7))])
    printed = kds("tables").stdout
    assert suggested() == {} and "\x1b" not in printed
    assert all(text in printed for text in ("cannot be declared", "tell its rows apart", "holds known stores"))


def test_ignored_tables_are_listed_and_old_quarantined_ones_are_not_missed(home, monkeypatch):
    backends, log = declare(home, 'ignored_tables = ["audit"]'), Binlog()
    for table in ("audit", "rare", "audit"):
        promote(backends, inserts(log, table, "id", (1,)))
    monkeypatch.setattr(samples, "MAX_OBJECTS", 1)
    assert (listed()["audit"], listed()["rare"]) == (("ignored", 1, 0), ("undeclared", 1, 1))
    assert "--all" in kds("tables").stderr and listed("--all")["audit"] == ("ignored", 2, 0)


def test_an_empty_installation_lists_the_built_in_tables(home):
    assert set(listed().values()) == {("built in", 0, 0)}
