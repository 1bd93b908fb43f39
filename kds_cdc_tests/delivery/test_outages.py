"""A fault that tenants share is an outage, found in a few attempts. Bad tenants, however many, are not one."""

from collections import Counter

import pytest

from kds_cdc.backends import Backends
from kds_cdc.backends.state import tables
from kds_cdc.catalog.batches import Layer, unobserved
from kds_cdc.errors import StatementError, UnavailableError
from kds_cdc.layers.tenant_raw import adoption
from kds_cdc.layers.tenant_raw.promotion import promote
from kds_cdc.scheduling.runner import MAX_FAILURES_IN_A_ROW, STAGES
from kds_cdc.scheduling.sweep import sweep
from kds_cdc.settings import Settings
from kds_cdc.support.migration import prepared
from kds_cdc_tests.captures import register
from kds_cdc_tests.delivery.checks import assert_recovers
from kds_cdc_tests.delivery.story import Story
from kds_cdc_tests.rig.denials import denied, folders_denied, prefixes_denied

STORES = [f"store-{n:02}" for n in range(24)]


def land_orders(backends, stores=STORES):
    story = Story(backends)
    register(backends, dict.fromkeys(stores, "acme"))
    story.land([story.change("orders", store, store_guid=store) for store in stores])
    return story


@pytest.fixture
def attempts(monkeypatch):
    """How often each layer's stage has run, with or without tenants."""
    counts = Counter()
    for layer, stage in STAGES.items():

        def counted(*arguments, layer=layer, stage=stage):
            counts[layer] += 1
            stage(*arguments)

        monkeypatch.setitem(STAGES, layer, counted)
    return counts


def assert_outage(backends, cause):
    with pytest.raises(UnavailableError, match=cause):
        sweep(backends, unobserved)
    assert backends.state.tenants.failing() == {}
    failed = backends.state.batches.select(tables.batches.c.status == "failed")
    assert len({batch.id for batch in failed}) == 1


def exported(backends, **options):
    """The tenants that a sweep exports, and those that fail."""
    seen = []
    failures = sweep(backends, seen.extend, **options)
    return sorted(batch.tenant_id for batch in seen if batch.layer is Layer.EXPORT), sorted(failures)


def test_a_missing_database_user_is_an_outage_at_the_first_attempt(production, redshift_rig, attempts):
    land_orders(production)
    redshift_rig.login_refusal = ('user "IAM:kds" does not exist', "42704")
    assert_outage(production, "does not exist.*42704")
    assert attempts[Layer.STAGING] == 1
    redshift_rig.login_refusal = None
    assert exported(production) == (STORES, [])


@pytest.mark.parametrize("zone", ["", "raw/", "load/", "curated/", "current/"])
def test_a_denied_lake_or_zone_is_an_outage(any_backends, request, attempts, zone):
    store = any_backends.lake
    land_orders(any_backends)
    root = f"/{store.bucket}/" if store.is_remote else store.url()
    if store.is_remote and zone == "curated/":  # only Redshift writes there
        denial = prefixes_denied(lambda url: root + zone in url, request.getfixturevalue("redshift_rig").s3)
    else:
        denial = denied(store, lambda path: root + zone in path)
    with denial:
        assert_outage(any_backends, "denied|AccessDenied|IAM role")
    assert max(attempts.values(), default=0) <= 5
    assert exported(any_backends) == (STORES, [])


def test_load_files_that_redshift_cannot_read_at_all_are_an_outage(production, redshift_rig, attempts):
    land_orders(production)
    with prefixes_denied(lambda url: "/load/" in url, redshift_rig.s3):
        assert_outage(production, "IAM role")
    assert attempts[Layer.STAGING] == 5


@pytest.mark.parametrize(
    ("table", "column", "layer"),
    [("kds_meta.retractions", "revision", Layer.STAGING), ("kds_meta.changed_days", "dt", Layer.CURATED)],
)
def test_a_broken_shared_table_is_an_outage(any_backends, attempts, table, column, layer):
    land_orders(any_backends)
    adoption.ensure(any_backends, unobserved)
    with prepared(any_backends, "kds") as (session, _):
        session.execute(f"ALTER TABLE {table} DROP COLUMN {column}")
    assert_outage(any_backends, f"No tenant can get through {layer}")
    assert attempts[layer] == 2


@pytest.mark.parametrize("count", [2, 10, 23])
def test_bad_tenants_are_no_outage_among_healthy_ones_or_on_their_own(backends, count):
    bad, healthy = STORES[:count], STORES[count:]
    land_orders(backends)
    with folders_denied(lambda path: "/load/" in path and any(store in path for store in bad)):
        assert exported(backends) == (healthy, bad)
        assert exported(backends, tenants=bad, layers=Layer.TENANT_RAW.below) == ([], bad)
        assert {failure.attempts for failure in backends.state.tenants.failing().values()} == {2}
    assert exported(backends) == (bad, [])


def test_ten_tenants_whose_rows_are_refused_are_no_outage(backends, monkeypatch):
    def stage(backends, job, real=STAGES[Layer.STAGING]):
        if job.tenants.keys() & STORES[:10]:
            raise StatementError("A value is too long.")
        real(backends, job)

    monkeypatch.setitem(STAGES, Layer.STAGING, stage)
    land_orders(backends)
    assert exported(backends) == (STORES[10:], STORES[:10])
    assert exported(backends, tenants=STORES[:10]) == ([], STORES[:10])


def test_a_fault_that_needs_rows_to_show_costs_bounded_attempts_and_starves_nobody(backends, monkeypatch):
    stores, jobs = [f"store-{n:02}" for n in range(36)], []

    def stage(backends, job, real=STAGES[Layer.NORMALIZED_LOAD]):
        jobs.append(job)
        if job.tenants.keys() & stores[:-1]:
            raise StatementError("A value is too long.")
        real(backends, job)

    monkeypatch.setitem(STAGES, Layer.NORMALIZED_LOAD, stage)
    land_orders(backends, stores)
    with pytest.raises(UnavailableError, match=r"in a row.*too long"):
        sweep(backends, unobserved)
    assert len(jobs) <= 2 * MAX_FAILURES_IN_A_ROW + len(stores).bit_length()
    assert exported(backends) == (stores[-1:], stores[:-1])


def test_a_broken_database_fails_its_tenants_together_and_no_others(home, attempts):
    backends = Backends(Settings(database_template="{company_id}"))
    story = land_orders(backends)
    story.land([story.change("orders", "other", store_guid="west")])
    (home / "warehouse").mkdir()
    (home / "warehouse/acme.duckdb").write_bytes(b"rubbish" * 2000)
    assert exported(backends) == (["west"], STORES)
    assert attempts[Layer.STAGING] == 4  # a job and a probe for each database


@pytest.mark.parametrize(
    ("damage", "repair"),
    [
        ("ALTER DATABASE acme ALLOW_CONNECTIONS false", "ALTER DATABASE acme ALLOW_CONNECTIONS true"),
        ("REVOKE CONNECT ON DATABASE acme FROM PUBLIC, kds", "GRANT CONNECT ON DATABASE acme TO kds"),
    ],
)
def test_a_redshift_database_that_refuses_us_stops_no_tenant_of_another(production, redshift_rig, damage, repair):
    story = Story(Backends(Settings(database_template="{company_id}"))).play()
    story.land()
    promote(story.backends, unobserved)
    redshift_rig.admin(damage)
    assert exported(story.backends) == (["west"], ["north", "south"])
    redshift_rig.admin(repair)
    assert_recovers(story)
