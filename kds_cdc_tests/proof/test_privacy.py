import hmac
import shutil
import threading

import pytest

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Layer, unobserved
from kds_cdc.catalog.decisions import Decision
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import UnavailableError
from kds_cdc.layers.landing_raw import landing, listing
from kds_cdc.operations.common.leases import in_turn
from kds_cdc.operations.housekeeping.tasks import housekeep
from kds_cdc.operations.privacy import completion, erase
from kds_cdc.operations.proof.reconcile import reconcile
from kds_cdc.operations.tenants import move
from kds_cdc.scheduling.replay import replay
from kds_cdc.scheduling.runner import STAGES
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.commands import kds, kds_json
from kds_cdc_tests.delivery.checks import landed_bodies
from kds_cdc_tests.proof.support import SERVICE, TRUTH, failed_checks, histories, next_event, staged, write_extracts
from kds_cdc_tests.proof.test_baseline import rebuilt, run
from kds_cdc_tests.proof.traces import places_with
from kds_cdc_tests.source.support import reconfigured
from kds_cdc_tests.truth import query

SECRET = "Xq7-private"
A, B, C, D = sorted(SERVICE.companies)
_CUSTOMER, _ORDER = (next(iter(histories(table).values()))[0] for table in ("customers", "orders"))

ANN = next_event(_CUSTOMER, 1, "c", guid="Ann-1", store_guid=A, name=SECRET, email=SECRET, phone2=SECRET)
FIRST = next_event(_ORDER, 1, "c", guid="first", store_guid=B, customer_guid="ANN-1", phone=SECRET, user_info=SECRET)
UNLINKED = next_event(FIRST, customer_guid=None)
MOVED = next_event(UNLINKED, store_guid=C)
HISTORY = [[ANN, FIRST], [UNLINKED, MOVED]]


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
    assert places_with(backends, "@example.com") | places_with(backends, "202-555") <= {"landing", "raw/", "kds.duckdb"}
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


def test_erasing_reaches_every_place_that_ever_held_a_row(any_backends):
    backends = any_backends
    if backends.lake.is_remote:
        for store in (backends.landing, backends.lake):
            store.client.put_bucket_versioning(Bucket=store.bucket, VersioningConfiguration={"Status": "Enabled"})
    register(backends, SERVICE.companies)
    feed(backends, [next_event(_CUSTOMER, 1, "c", guid="bo", store_guid=A, name="Someone else"), *HISTORY[0]])
    feed(backends, HISTORY[1])
    housekeep(reconfigured(housekeeping_grace_seconds=0), ["landing"])
    others = {body for body in landed_bodies(backends) if SECRET.encode() not in body}
    planned = kds_json("erase", "ANN-1", "--dry-run")
    assert (planned["orders"], planned["tenants"]) == (["first"], [A, B, C])
    assert places_with(backends, SECRET) >= {
        "landing",
        "raw/",
        "load/",
        "curated/",
        "staging.kds_orders",
        "curated.customers",
    }

    assert "backups" in kds("erase", "ANN-1").stdout
    assert places_with(backends, SECRET) == set()
    assert staged(backends, "customers", "bo")["name"] == "Someone else"
    assert staged(backends, "orders", "first")["total"] is not None
    assert others < landed_bodies(backends).keys()
    assert SECRET not in kds("trace", "ann-1", "--contents").stdout
    assert failed_checks(backends) == {}


def test_nothing_brings_erased_values_back(small, tmp_path):
    assert erase_ann(small) == {}
    second = next_event(FIRST, 5, "c", guid="second")
    feed(small, [next_event(ANN, city=SECRET), next_event(MOVED, done=1), second, next_event(second, customer_guid="")])
    source = write_extracts(tmp_path / "source", customers=[{"guid": "Ann-1", "store_guid": A, "name": SECRET}])
    run(small, source)
    assert not reconcile(small, source).drift
    assert (places_with(small, SECRET), failed_checks(small, "before_images_follow")) == ({"landing", "raw/"}, {})
    housekeep(small)
    assert (places_with(small, SECRET), failed_checks(small)) == (set(), {})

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
    assert D not in planned.stores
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
    monkeypatch.setattr(completion, "in_turn", lambda *given: decided.set() or in_turn(*given))
    assert erase_ann(small) == {}
    worker.join()
    assert places_with(small, SECRET) == set()


def test_an_unfinished_erasure_shows_and_can_be_finished(small, monkeypatch):
    def down(*arguments):
        raise UnavailableError("The warehouse is down.")

    with monkeypatch.context() as outage, pytest.raises(UnavailableError):
        outage.setitem(STAGES, Layer.CURATED, down)
        erase_ann(small)
    named = [one.split()[0] for one in failed_checks(small, "erasures_are_applied")["erasures_are_applied"]]
    assert named == ["curated.customers"]

    small.state.tenants.set_paused([C], paused=True)
    assert list(erase_ann(small)) == [C]
    small.state.tenants.set_paused([C], paused=False)
    small.lake.put({f"load/company_id={SERVICE.companies[A]}/tenant_id={A}/entity=customers/stray": SECRET.encode()})
    assert list(failed_checks(small)) == ["files_are_erased"]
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
    assert "nothing was erased" in kds("erase", "ann-1", status=1).stderr
    assert erase.erase(backends, erase.plan(backends, ["ann-1"], even_if_unknown=True), unobserved) == {}
    feed(backends, [UNLINKED, ANN, FIRST])
    housekeep(backends)
    assert staged(backends, "orders", "first")["tenant_id"] == B
    assert places_with(backends, SECRET) == set()


def test_a_sweep_during_an_interrupted_rebuild_does_not_bring_an_erased_customer_back(small, home, monkeypatch):
    decision = Decision(action="erase", subjects=1, erased_rows={"customers": ["ann-1"]})
    landing.decide(small, decision)
    small.state.database.engine.dispose()
    for name in ("state", "lake", "warehouse"):
        shutil.rmtree(home / name)
    rebuilt = Backends(Settings.load())
    register(rebuilt, SERVICE.companies)
    really = rebuilt.state.landing.register

    def register_all_but_the_last(*arguments):
        if sum(len(hour.unregistered) for hour in listing.hours(rebuilt)) == 1:
            raise UnavailableError("The state store is down.")
        really(*arguments)

    monkeypatch.setattr(rebuilt.state.landing, "register", register_all_but_the_last)
    with pytest.raises(UnavailableError):
        replay(rebuilt, Layer.LANDING_RAW, unobserved)
    feed(rebuilt, [])
    assert places_with(rebuilt, SECRET) == {"landing", "raw/"}
