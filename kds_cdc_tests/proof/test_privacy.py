import hmac
import io
import shutil
import threading

import pyarrow.parquet as pq
import pytest

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Layer, unobserved
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import UnavailableError
from kds_cdc.layers.landing_raw import landing
from kds_cdc.layers.landing_raw.landing import land
from kds_cdc.operations.privacy import erase
from kds_cdc.operations.proof.reconcile import reconcile
from kds_cdc.operations.tenants import move
from kds_cdc.scheduling.replay import replay
from kds_cdc.scheduling.runner import STAGES
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.commands import kds, kds_json
from kds_cdc_tests.proof.support import SERVICE, TRUTH, failed_checks, histories, next_event, staged, write_extracts
from kds_cdc_tests.proof.test_baseline import rebuilt, run
from kds_cdc_tests.truth import query

SECRET = "Xq7-private"
A, B, C, D = sorted(SERVICE.companies)
_CUSTOMER, _ORDER = (next(iter(histories(table).values()))[0] for table in ("customers", "orders"))

ANN = next_event(_CUSTOMER, 1, "c", guid="Ann-1", store_guid=A, name=SECRET, email=SECRET, phone2=SECRET)
FIRST = next_event(_ORDER, 1, "c", guid="first", store_guid=B, customer_guid="ANN-1", phone=SECRET, user_info=SECRET)
UNLINKED = next_event(FIRST, customer_guid=None)
MOVED = next_event(UNLINKED, store_guid=C)
HISTORY = [[ANN, FIRST], [UNLINKED, MOVED]]


def places_with(backends, text):
    """Every file below tenant RAW, as bytes and decoded, and every table of the warehouse."""
    keys = [found.key for found in backends.lake.walk([""]) if not found.key.startswith("raw/")]
    found = set()
    for key, data in zip(keys, backends.lake.get(keys), strict=True):
        decoded = str(pq.ParquetFile(io.BytesIO(data)).read().to_pydict()) if data.startswith(b"PAR1") else ""
        if text.encode() in data or text in decoded:
            found.add(key.partition("/")[0] + "/")
    with backends.warehouse.read("kds") as session:
        return found | {table for table in session.tables() if text in str(session.rows(f"SELECT * FROM {table}"))}


@pytest.fixture
def small(backends):
    register(backends, SERVICE.companies)
    for bodies in HISTORY:
        feed(backends, bodies)
    return backends


def erase_ann(backends):
    return erase.erase(backends, erase.plan(backends, ["ann-1"]), unobserved)


def test_a_replay_drops_and_hashes_columns_in_all_history(service):
    customer = next(row for row in SERVICE.truth("customers").values() if row["email"] and row["birth_date"])
    assert places_with(service, "@example.com") >= {"load/", "curated/", "staging.kds_customers", "curated.customers"}
    private = {"hashed_columns": {"customers.email", "customers.birth_date", "orders.total"}, "hash_key": "pepper"}
    backends = Backends(Settings(dropped_columns={"customers.phone", "Customers.Phone2", "orders.phone"}, **private))
    assert not reconcile(backends, TRUTH).drift

    assert replay(backends, Layer.TENANT_RAW, unobserved) == {}
    assert places_with(backends, "@example.com") | places_with(backends, "202-555") == set()
    row = staged(backends, "customers", customer["guid"])
    assert "phone" not in row
    for column in ("email", "birth_date"):
        assert row[column] == hmac.new(b"pepper", customer[column].encode(), "sha256").hexdigest()
    assert not reconcile(backends, TRUTH).drift
    assert (
        reconcile(Backends(Settings(**private | {"hash_key": "salt"})), TRUTH)
        .tables["orders"]
        .differing_columns["total"]
    )


def test_keys_and_hashing_without_a_key_are_refused(home, monkeypatch):
    monkeypatch.setenv("KDS_CDC_HASHED_COLUMNS", '["orders.customer_guid"]')
    assert "needs hash_key" in kds("verify", status=1).stderr
    monkeypatch.setenv("KDS_CDC_HASH_KEY", "pepper")
    assert "cannot be dropped or hashed" in kds("verify", status=1).stderr


def test_erasing_reaches_every_tenant_that_ever_held_a_row(any_backends, monkeypatch):
    monkeypatch.setenv("KDS_CDC_EXPORT_GRACE_SECONDS", "0")
    backends = Backends(Settings.load())
    register(backends, SERVICE.companies)
    feed(backends, [next_event(_CUSTOMER, 1, "c", guid="bo", store_guid=A, name="Someone else"), *HISTORY[0]])
    feed(backends, HISTORY[1])
    planned = kds_json("erase", "ANN-1", "--dry-run")
    assert (planned["orders"], planned["tenants"]) == (["first"], [A, B, C])
    assert places_with(backends, SECRET) >= {"load/", "curated/", "staging.kds_orders", "curated.customers"}

    assert "landing and tenant RAW" in kds("erase", "ANN-1").stdout
    assert places_with(backends, SECRET) == set()
    assert staged(backends, "customers", "bo")["name"] == "Someone else"
    assert staged(backends, "orders", "first")["total"] is not None


def test_nothing_brings_erased_values_back(small, tmp_path):
    assert erase_ann(small) == {}
    second = next_event(FIRST, 5, "c", guid="second")
    feed(small, [next_event(ANN, city=SECRET), next_event(MOVED, done=1), second, next_event(second, customer_guid="")])
    source = write_extracts(tmp_path / "source", customers=[{"guid": "Ann-1", "store_guid": A, "name": SECRET}])
    run(small, source)
    assert not reconcile(small, source).drift
    assert places_with(small, SECRET) == set()

    backends = rebuilt(small)
    assert places_with(backends, SECRET) == set()
    assert len(query(backends, "SELECT 1 FROM curated.live_orders")) == 2


def test_an_order_that_waits_for_its_store_is_erased_too(small):
    waiting = next_event(FIRST, 1, "c", guid="waiting", store_guid="late")
    feed(small, [waiting, next_event(waiting, customer_guid=None)])
    assert erase_ann(small) == {}
    register(small, {"late": "company-1"})
    feed(small, [])
    assert staged(small, "orders", "waiting")["tenant_id"] == "late"
    assert places_with(small, SECRET) == set()


_UNNAMED = next_event(FIRST, 5, "c", guid="second", customer_guid=None)


@pytest.mark.parametrize(
    ("before", "meanwhile"),
    [
        ([], [next_event(MOVED, store_guid=D)]),
        ([], [next_event(ANN, store_guid=D)]),
        (
            [next_event(_UNNAMED, 0, "c", store_guid=D), next_event(_UNNAMED)],
            [next_event(_UNNAMED, 2, customer_guid="ann-1")],
        ),
    ],
    ids=["an order moves", "the customer moves", "an order with a past names the customer"],
)
def test_what_is_promoted_while_an_erasure_is_planned_is_erased_too(small, before, meanwhile):
    for body in before:
        feed(small, [body])
    planned = erase.plan(small, ["ann-1"])
    assert D not in planned.tenants
    feed(small, meanwhile)
    assert erase.erase(small, planned, unobserved) == {}
    assert places_with(small, SECRET) == set()


def test_a_load_job_that_was_in_flight_leaves_nothing(small, monkeypatch):
    written, decided, normalize = threading.Event(), threading.Event(), STAGES[Layer.NORMALIZED_LOAD]

    def stalling(backends, job):
        normalize(backends, job)
        written.set()
        assert decided.wait(30)

    monkeypatch.setitem(STAGES, Layer.NORMALIZED_LOAD, stalling)
    worker = threading.Thread(target=feed, args=(small, [next_event(ANN, city=SECRET)]))
    worker.start()
    assert written.wait(30)
    monkeypatch.setattr(erase, "replay", lambda *given, **named: decided.set() or replay(*given, **named))
    assert erase_ann(small) == {}
    worker.join()
    assert places_with(small, SECRET) == set()


def test_an_unfinished_erasure_shows_and_can_be_finished(small, monkeypatch):
    def down(*arguments):
        raise UnavailableError("The warehouse is down.")

    with monkeypatch.context() as outage, pytest.raises(UnavailableError):
        outage.setitem(STAGES, Layer.STAGING, down)
        erase_ann(small)
    named = [one.split()[0] for one in failed_checks(small, "erasures_are_applied")["erasures_are_applied"]]
    assert named == ["staging.kds_customers", "curated.customers", "staging.kds_orders", "kds_meta.versions_orders"]

    small.state.tenants.set_paused([C], paused=True)
    assert list(erase_ann(small)) == [C]
    small.state.tenants.set_paused([C], paused=False)
    small.lake.put({f"load/company_id={SERVICE.companies[A]}/tenant_id={A}/entity=customers/stray": SECRET.encode()})
    assert erase_ann(small) == {}
    assert (places_with(small, SECRET), failed_checks(small)) == (set(), {})


def test_an_erasure_is_not_done_while_a_move_has_left_rows_behind(small, monkeypatch):
    def down(*arguments):
        raise UnavailableError("The warehouse is down.")

    new = Tenant(A, "right", "second")
    with monkeypatch.context() as outage, pytest.raises(UnavailableError):
        outage.setattr(move, "_empty", down)
        move.move(small, new, unobserved)
    assert list(erase_ann(small)) == [A]
    assert move.move(small, new, unobserved) == erase_ann(small) == {}
    assert places_with(small, SECRET) == set()


def test_an_unknown_customer_is_refused_unless_that_is_meant(backends):
    register(backends, SERVICE.companies)
    land(backends, Messages([ANN, FIRST, UNLINKED], Origin.FILE, "test"))
    assert "nothing was erased" in kds("erase", "ann-1", status=1).stderr
    assert erase.erase(backends, erase.plan(backends, ["ann-1"], even_if_unknown=True), unobserved) == {}
    assert staged(backends, "orders", "first")["tenant_id"] == B
    assert places_with(backends, SECRET) == set()


def test_a_sweep_during_an_interrupted_rebuild_does_not_bring_an_erased_customer_back(small, home, monkeypatch):
    assert erase_ann(small) == {}
    small.state.database.engine.dispose()
    for name in ("state", "lake", "warehouse"):
        shutil.rmtree(home / name)
    rebuilt = Backends(Settings.load())
    register(rebuilt, SERVICE.companies)
    really = rebuilt.state.landing.register

    def register_all_but_the_last(*arguments):
        if len(landing.unregistered(rebuilt)) == 1:
            raise UnavailableError("The state store is down.")
        really(*arguments)

    monkeypatch.setattr(rebuilt.state.landing, "register", register_all_but_the_last)
    with pytest.raises(UnavailableError):
        replay(rebuilt, Layer.LANDING_RAW, unobserved)
    feed(rebuilt, [])
    assert places_with(rebuilt, SECRET) == set()
