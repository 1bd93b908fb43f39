import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict

import pytest

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Layer, unobserved
from kds_cdc.catalog.tenants import Details, Tenant
from kds_cdc.errors import InputError
from kds_cdc.operations.health.status import status
from kds_cdc.operations.housekeeping.tasks import TASKS, housekeep
from kds_cdc.operations.tenants.move import move, target
from kds_cdc.operations.tracing.trace import trace
from kds_cdc.scheduling.replay import replay
from kds_cdc.scheduling.sweep import sweep
from kds_cdc_tests.captures import capture, feed, register
from kds_cdc_tests.commands import kds, kds_json
from kds_cdc_tests.operating.support import STORES, copied, keys, orders
from kds_cdc_tests.rig.crashes import Crash, How, When, Worker
from kds_cdc_tests.source.binlog import Binlog
from kds_cdc_tests.source.support import promote, reconfigured
from kds_cdc_tests.truth import compare, exported

RIGHT = Tenant("a", "east", "second")


def left_behind(backends, old):
    """Whatever names the tenant in its old database or folders."""
    new = backends.state.tenants.all()[old.tenant_id]
    found = [key for key in keys(backends.lake) if f"/{old.path}/" in key and old.path != new.path]
    with backends.warehouse.read(old.database) as session:
        for table, columns in session.tables().items():
            if "company_id" in columns or ("tenant_id" in columns and old.database != new.database):
                stale = f" AND company_id <> '{new.company_id}'" if old.database == new.database else ""
                found += session.rows(f"SELECT '{table}' FROM {table} WHERE tenant_id = '{old.tenant_id}'{stale}")
    return found


def exported_orders(backends):
    return sorted((row["order_guid"], row["company_id"]) for _, row in exported(backends, "kitchen_orders"))


def test_a_paused_tenant_is_captured_and_catches_up(backends):
    log = Binlog()
    register(backends, STORES)
    assert kds_json("tenants", "pause", "A", "--dry-run")["changed"] == ["a"]
    assert kds_json("tenants", "pause", "--company", "north")["changed"] == ["a"]
    feed(backends, [log.order("o1"), log.order("o2", "b")])
    assert (orders(backends), backends.state.outcomes()["promoted"]) == ({"o2": "b"}, 2)
    assert kds_json("tenants", "resume", "--all")["changed"] == ["a"]
    feed(backends, [])
    assert orders(backends) == {"o1": "a", "o2": "b"}
    kds("tenants", "pause", status=2)
    kds("tenants", "pause", "nobody", status=1)


def test_an_exported_mapping_imports_again_unchanged(backends, tmp_path, monkeypatch):
    mapping = [Tenant("007", "Acme", "own"), Tenant("1.0", "12-Jan", "kds"), Tenant("a", "1000000000000000", "kds")]
    backends.state.tenants.register(mapping)
    sheet = tmp_path / "tenants.csv"
    sheet.write_text(kds("tenants", "export").stdout)
    monkeypatch.setenv("KDS_CDC_HOME", str(tmp_path / "elsewhere"))
    monkeypatch.setenv("KDS_CDC_DATABASE_TEMPLATE", "tenant_{tenant_id}")
    kds("tenants", "import", sheet)
    assert kds_json("tenants", "export") == [asdict(one) | asdict(Details()) for one in mapping]


def test_a_move_takes_everything_along_and_leaves_nothing(any_backends):
    backends, recorded = any_backends, capture("service")
    register(backends, recorded.companies)
    feed(backends, recorded.bodies[:-100])
    promote(backends, recorded.bodies[-100:])
    old = backends.state.tenants.all()[next(iter(recorded.truth("orders").values()))["store_guid"]]
    change = ("tenants", "move", old.tenant_id, "--company", "right", "--database", f"{old.database}_2")
    before, raw = keys(backends.lake), keys(backends.lake, f"raw/{old.path}/")
    assert kds_json(*change, "--dry-run")["raw_objects"] == len(raw)
    assert keys(backends.lake) == before

    kds(*change)
    feed(backends, [])
    assert left_behind(backends, old) == []
    assert keys(backends.lake, "raw/company_id=right/") == {key.replace(old.company_id, "right") for key in raw}
    assert replay(backends, Layer.TENANT_RAW, unobserved, tenants=[old.tenant_id]) == {}
    source = {table: recorded.truth(table) for table in ("customers", "orders", "items", "item_bumps")}
    assert compare(backends, source, recorded.companies | {old.tenant_id: "right"}) == []
    assert "already belongs" in kds(*change).stdout
    assert [one["action"] for one in kds_json("quarantine", "audit")] == ["move"]


@pytest.mark.parametrize("new", [Tenant("a", "east", "kds"), Tenant("a", "north", "second")])
def test_a_paused_tenant_moves_at_once_and_is_rebuilt_when_it_resumes(backends, new):
    log = Binlog()
    register(backends, STORES)
    feed(backends, [log.order("o1"), log.order("o2", "b")])
    kds("tenants", "pause", "a")
    assert move(backends, new, unobserved) == {}
    assert left_behind(backends, Tenant("a", "north", "kds")) == []
    kds("tenants", "resume", "a")
    feed(backends, [])
    assert exported_orders(backends) == [("o1", new.company_id), ("o2", "south")]
    assert trace(backends, "o1").verdict == "exported"


def test_a_database_that_is_named_after_the_company_follows_it(home):
    backends = reconfigured(database_template="of_{company_id}")
    backends.state.tenants.register([Tenant("a", "north", "of_north"), Tenant("b", "north", "chosen")])
    assert [target(backends, store, "east", None).database for store in "ab"] == ["of_east", "chosen"]
    with pytest.raises(InputError, match="company_id"):
        target(backends, "a", "../south", None)


def test_a_move_without_its_raw_is_refused_before_anything_changes(backends, home):
    register(backends, STORES)
    feed(backends, [Binlog().order("o1")])
    shutil.rmtree(home / "lake/raw")
    with pytest.raises(InputError, match="replay --from landing"):
        move(backends, RIGHT, unobserved)
    assert exported_orders(backends) == [("o1", "north")]


STRIDE = int(os.getenv("KDS_CDC_TEST_MOVE_STRIDE", "11"))
"""A move dies at every so-manyth write. Each takes about a second."""


def test_a_move_that_dies_is_finished_or_undone_by_the_next(backends, home, tmp_path):
    log, old = Binlog(), Tenant("a", "north", "kds")
    register(backends, STORES)
    feed(backends, [log.order("o1"), log.order("o2", "b")])
    backends.state.database.engine.dispose()
    meanwhile = log.order("o3")

    def work(own):
        return move(own, RIGHT, unobserved)

    writes = Worker(copied(home, tmp_path / "rehearsal")).run(work).writes
    for turn, number in enumerate(range(STRIDE - 1, len(writes), STRIDE)):
        settings = copied(home, tmp_path / str(number))
        Worker(settings, Crash(number, When.MIDWAY if writes[number].is_divisible else When.AFTER, How.DEATH)).run(work)
        after = Backends(settings)
        feed(after, [meanwhile])
        if after.state.tenants.all()["a"] == RIGHT and left_behind(after, old):
            assert status(after).next_command == "kds-cdc tenants move a --company east --database second"
        final, other = (old, RIGHT) if turn % 2 else (RIGHT, old)
        assert move(after, final, unobserved) == sweep(after, unobserved) == {}
        assert exported_orders(after) == [("o1", final.company_id), ("o2", "south"), ("o3", final.company_id)], number
        assert not after.warehouse.exists(other.database) or left_behind(after, other) == [], number
        assert status(after).findings == []


def test_a_move_and_housekeeping_lose_nothing_that_arrives_meanwhile(backends):
    log, guids = Binlog(), [f"o{number}" for number in range(6)]
    register(backends, STORES)
    feed(backends, [log.order(guids[0])])
    eager = reconfigured(load_file_days=0, batch_history_days=0)
    with ThreadPoolExecutor(2) as pool:
        others = [pool.submit(move, eager, RIGHT, unobserved), pool.submit(housekeep, eager)]
        for guid in guids[1:]:
            feed(backends, [log.order(guid)])
    assert others[0].result() == {}
    assert others[1].result().keys() == TASKS.keys()
    feed(backends, [])
    assert exported_orders(backends) == [(guid, "east") for guid in guids]
    assert left_behind(backends, Tenant("a", "north", "kds")) == []
