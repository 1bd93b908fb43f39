"""Tables that the settings declare: their keys and parents, and what a new, changed or removed declaration does."""

import pytest

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Layer, unobserved
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.errors import ConflictError, InputError
from kds_cdc.layers.landing_raw.landing import land
from kds_cdc.layers.tenant_raw import adoption, inputs
from kds_cdc.scheduling.replay import replay
from kds_cdc.scheduling.sweep import due_shards, sweep
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import feed, register, scrambled
from kds_cdc_tests.source.binlog import Binlog
from kds_cdc_tests.source.support import STORES, causes, outcomes, reconfigured, staged
from kds_cdc_tests.truth import exported, query

TABLES = {
    "payments": {"key": ["id"], "parent": "orders", "parent_column": "order_guid"},
    "refunds": {"key": ["payment_id", "line"], "parent": "payments", "parent_column": "payment_id"},
    "notes": {"parent": "refunds", "parent_column": ["payment", "line"], "history": True},
    "hours": {"key": ["shop", "weekday"], "store_column": "shop"},
}
LIVE = {
    "payments": {("a", "7"), ("b", "8")},
    "refunds": {("a", "7,1"), ("a", "7,2")},
    "notes": {("a", "n1")},
    "hours": {("a", "a,1"), ("b", "b,1")},
}


def story(log):
    """Children come before their parents, and one message is sent twice."""
    return [
        log.send("notes", {"guid": "N1", "payment": 7, "line": 2, "text": "cold"}),
        *(log.send("refunds", {"payment_id": 7, "line": line}) for line in (1, 2)),
        paid := log.send("payments", {"id": 7, "order_guid": "O1", "amount": 5}),
        log.send("payments", {"id": 8, "order_guid": "o2", "amount": 6}),
        log.send("payments", {"id": 7, "order_guid": "O1", "amount": 9}),
        paid,
        *(log.send("hours", {"shop": store.upper(), "weekday": 1}) for store in STORES),
        log.order("o1", "a", create_time=1_800_000_000),
        log.order("o2", "b", create_time=1_800_000_000),
    ]


def live(backends):
    """By table, the tenant and key of each row that is not deleted. Curated and the export must agree."""
    found = {}
    for table in TABLES.keys() & backends.catalog.entities.keys():
        rows = query(backends, f"SELECT tenant_id, _key FROM curated.{table} WHERE NOT is_deleted")
        found[table] = {(row["tenant_id"], row["_key"]) for row in rows}
        files = [(row["tenant_id"], row["_key"]) for _, row in exported(backends, table) if not row["is_deleted"]]
        assert sorted(files) == sorted(found[table])
    return found


def installed(**settings):
    backends = reconfigured(**settings)
    register(backends, STORES)
    return backends


def test_rows_follow_their_parents_to_any_depth(any_backends):
    backends, log = installed(tables=TABLES), Binlog()
    feed(backends, story(log))
    assert live(backends) == LIVE
    assert staged(backends, "payments", "amount") == {"7": 9, "8": 6}
    assert {key.split("/dt=")[1][:10] for key, _ in exported(backends, "notes")} == {"2027-01-15"}

    feed(backends, [log.order("o1", "b")])
    assert {tenant for table in ("payments", "refunds", "notes") for tenant, _ in live(backends)[table]} == {"b"}
    feed(backends, [log.order("o1", "b", is_deleted=1)])
    assert live(backends) == LIVE | {"payments": {("b", "8")}, "refunds": set(), "notes": set()}
    assert staged(backends, "notes", "text") == {"n1": "cold"}


@pytest.mark.parametrize("schema", [True, False])
def test_order_and_batches_change_nothing(home, schema):
    backends = installed(tables=TABLES)
    for part in scrambled(story(Binlog(schema=schema)), 4):
        feed(backends, part)
    assert live(backends) == LIVE
    assert outcomes(backends)["promoted"] == 10


@pytest.mark.parametrize("ignored", [[], list(TABLES)])
def test_a_later_declaration_loads_what_has_landed_and_nothing_else(any_backends, ignored):
    before = installed(ignored_tables=ignored)
    feed(before, story(Binlog()))
    orders = [key for key, _ in exported(before, "kitchen_orders")]
    backends, seen = reconfigured(tables=TABLES, ignored_tables=ignored), []
    assert due_shards(backends) == [0]
    assert sweep(backends, seen.extend) == {}
    assert live(backends) == LIVE
    assert outcomes(backends) == {"promoted": 10, "duplicate": 1}
    assert {name for batch in seen for name in batch.counts} <= {*TABLES, "days"}
    assert [key for key, _ in exported(backends, "kitchen_orders")] == orders


def test_a_backfill_takes_turns_with_live_messages_and_survives_a_crash(home, monkeypatch):
    log, before = Binlog(), installed()
    for body in story(log):
        land(before, Messages([body], Origin.FILE, "test"))
    feed(before, [])
    monkeypatch.setattr(inputs, "MAX_OBJECTS", 2)
    land(before, Messages([log.send("payments", {"id": 7, "order_guid": "o1", "amount": 1})], Origin.FILE, "test"))

    def crash(batches):
        if batches:
            raise KeyboardInterrupt

    for _ in range(2):
        with pytest.raises(KeyboardInterrupt):
            sweep(backends := reconfigured(tables=TABLES), crash)
        assert "pending" not in outcomes(backends) and backends.state.declarations.backfilling()
    feed(backends, [])
    assert live(backends) == LIVE
    assert staged(backends, "payments", "amount")["7"] == 1
    assert outcomes(backends) == {"promoted": 11, "duplicate": 1}


@pytest.mark.parametrize(
    "mistake", [{"key": ["amount"]}, {"key": ["absent"]}, {"parent": "items"}, {"parent_column": "amount"}]
)
def test_a_corrected_declaration_leaves_nothing_of_the_wrong_one(home, mistake, monkeypatch):
    monkeypatch.setattr(adoption, "_ROWS_AT_ONCE", 2)
    feed(installed(tables=TABLES | {"payments": TABLES["payments"] | mistake}), story(Binlog()))
    feed(backends := reconfigured(tables=TABLES), [])
    for source in (None, Layer.TENANT_RAW, Layer.LANDING_RAW):
        assert source is None or replay(backends, source, unobserved) == {}
        assert live(backends) == LIVE
        assert len(query(backends, "SELECT * FROM staging.kds_payments")) == 2
        assert outcomes(backends) == {"promoted": 10, "duplicate": 1}


def test_a_loaded_table_is_removed_only_on_purpose_and_can_come_back(home):
    feed(installed(tables=TABLES), story(Binlog()))
    fewer = {name: TABLES[name] for name in ("payments", "refunds", "hours")}
    with pytest.raises(InputError, match="table notes is loaded, but these settings do not declare it"):
        sweep(reconfigured(tables=fewer), unobserved)
    assert live(reconfigured(tables=TABLES)) == LIVE

    feed(backends := reconfigured(tables=fewer, ignored_tables=["notes"]), [])
    assert not query(backends, "SELECT 1 FROM information_schema.tables WHERE table_name LIKE '%notes'")
    assert not [one for one in backends.lake.walk(["curated/", "current/"]) if "entity=notes" in one.key]
    assert outcomes(backends) == {"promoted": 9, "duplicate": 1, "ignored": 1}

    feed(backends := reconfigured(tables=TABLES), [])
    assert live(backends) == LIVE
    assert outcomes(backends) == {"promoted": 10, "duplicate": 1}


def test_a_worker_with_older_settings_stops_and_undoes_nothing(home):
    old, log = installed(), Binlog()
    feed(old, story(log))
    feed(new := reconfigured(tables=TABLES), [])
    with pytest.raises(ConflictError, match="other tables in its settings"):
        feed(old, [log.send("hours", {"shop": "a", "weekday": 2})])
    feed(new, [])
    assert ("a", "a,2") in live(new)["hours"]


def test_a_row_without_its_key_or_parent_is_held_with_the_reason(home):
    backends, log = installed(tables=TABLES), Binlog()
    feed(backends, [log.send("refunds", {"payment_id": 1}), log.send("payments", {"id": 1, "order_guid": "later"})])
    assert causes(backends) == {("quarantined", "missing_key"): 1, ("waiting", "missing_parent"): 1}
    feed(backends, [log.order("later")])
    assert live(backends)["payments"] == {("a", "1")}


def test_parts_of_a_key_cannot_run_together(home):
    backends, log = installed(tables={"tags": {"key": ["x", "y"], "store_column": "s"}}), Binlog()
    pairs = [("a,b", "c"), ("a", "b,c"), ("a\\", "b,c"), ("a\\,b", "c"), ("", "a"), ("a", "")]
    feed(backends, [log.send("tags", {"s": "a", "x": x, "y": y}) for x, y in pairs])
    assert sorted((row["x"], row["y"]) for row in staged(backends, "tags").values()) == sorted(pairs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tables.a]", r"\[tables.a\]: give either `store_column`"),
        ('[tables.a]\nparent = "orders"', "`parent` and `parent_column` go together"),
        ('[tables.a]\nparent = "ordres"\nparent_column = "x"', "its parent ordres is not one of"),
        ('[tables.a]\nparent = "a"\nparent_column = "x"', "go round in a circle"),
        ('[tables.a]\nparent = "orders"\nparent_column = ["x", "y"]', "a column for each of its parent's: guid"),
        ('[tables.a]\nstore_colum = "x"', "(?i)tables.a.store_colum"),
        ('[tables.a]\nstore_column = "s"\nkey = []', "(?i)tables.a.key"),
        ('[tables.a]\nstore_column = "s"\npersonal = ["guid"]', "guid cannot be personal"),
        ('[tables."a; b"]\nstore_column = "s"', "letters, digits and underscores"),
        ('[tables.kitchen_orders]\nstore_column = "s"', "one of the pipeline's own"),
        ('[tables.orders]\nkey = ["id"]', "it is built in"),
        ('carried_columns = ["payments.total"]', "'payments.total' must be table.column"),
    ],
)
def test_a_wrong_declaration_is_named_before_anything_changes(home, text, message):
    home.mkdir()
    (home / "kds-cdc.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        Backends(Settings.load())
    assert [path.name for path in home.iterdir()] == ["kds-cdc.toml"]
