import json

import pytest

from kds_cdc.backends.objects.s3 import S3Store
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.support.warehouse_tables import data_tables
from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.commands import kds
from kds_cdc_tests.rig.denials import folders_denied, prefixes_denied
from kds_cdc_tests.rig.postgres import free_port, run_sql
from kds_cdc_tests.rig.redshift import transfers
from kds_cdc_tests.rig.redshift.wire import Refusal
from kds_cdc_tests.source.binlog import Binlog
from kds_cdc_tests.source.support import STORES
from kds_cdc_tests.warehouse.support import PAYMENTS, rows

pytestmark = pytest.mark.filterwarnings("ignore:'imghdr' is deprecated")  # Apprise imports it


def doctor():
    """The checks that were not ok, after testing what holds for every report."""
    result = kds("doctor", "--json", status=None)
    report = json.loads(result.stdout)
    faults = {check["check"]: check for check in report["checks"] if check["verdict"] != "ok"}
    assert all(fault["fix"] for fault in faults.values())
    assert report["ok"] == (result.exit_code == 0) == all(fault["verdict"] == "warning" for fault in faults.values())
    return faults


def verdicts(faults):
    return {name: fault["verdict"] for name, fault in faults.items()}


@pytest.fixture
def sound(production, redshift_rig, make_queue, monkeypatch):
    monkeypatch.setenv("KDS_CDC_QUEUE_URL", make_queue(MessageRetentionPeriod=14 * 86_400))
    monkeypatch.setenv("KDS_CDC_WAREHOUSE_URL", redshift_rig.url() + "&region=us-east-1")
    monkeypatch.setenv("KDS_CDC_ALERT_URLS", f'["json://127.0.0.1:{free_port()}/hook"]')
    production.state.tenants.register([Tenant("t1", "c1", "kds")])
    return production


@pytest.fixture
def unswept(sound, monkeypatch):
    """For the tests of other checks, since the sweep takes most of the time."""
    monkeypatch.setattr("kds_cdc.operations.doctor.warehouse.check_sweep", lambda backends: ())
    return sound


def test_a_new_embedded_installation_lacks_only_tenants(home):
    assert verdicts(doctor()) == {"tenants": "warning"}
    assert "kds-cdc tenants import" in kds("doctor", status=None).stdout


def test_a_sound_installation_passes_and_is_left_clean(sound, redshift_rig):
    assert doctor() == {}
    assert {"COPY", "UNLOAD"} <= {sql.split()[0] for sql in redshift_rig.statements}
    written = {sql.partition("INSERT INTO ")[2].split(" ")[0] for sql in redshift_rig.statements}
    assert set(data_tables(sound.catalog)) <= written
    outgoing = " ".join(sql for sql in redshift_rig.statements if "kds_outgoing AS" in sql)
    assert all(table.table in outgoing for table in sound.catalog.curated.values())
    assert [*sound.lake.walk([""]), *sound.landing.walk([""])] == []


def test_a_working_installation_is_left_as_it_was(any_backends):
    def contents():
        tables = {table: rows(any_backends, f"SELECT * FROM {table}") for table in data_tables(any_backends.catalog)}
        return tables, list(any_backends.lake.walk([""])), any_backends.state.batches.backlog()

    register(any_backends, STORES)
    feed(any_backends, [Binlog().order("o1", "a")])
    before = contents()
    assert "sweep" not in doctor()
    assert contents() == before


def test_tables_that_no_run_has_taken_up_are_left_to_it(backends, monkeypatch):
    register(backends, STORES)
    feed(backends, [Binlog().order("o1", "a")])
    monkeypatch.setenv("KDS_CDC_TABLES", json.dumps(PAYMENTS))
    assert verdicts(doctor()) == {"sweep": "warning"}
    assert backends.state.declarations.digest() == backends.catalog.digest


def test_a_warehouse_that_refuses_one_of_a_sweeps_statements_fails(sound, redshift_rig):
    def refuse(sql):
        if "INSERT INTO curated.kitchen_orders" in sql:
            raise Refusal("This type of correlated subquery pattern is not supported", "0A000")

    redshift_rig.before = refuse
    faults = doctor()
    assert verdicts(faults) == {"sweep": "failed"}
    assert "correlated subquery" in faults["sweep"]["detail"]


def test_a_policy_that_denies_one_of_the_real_prefixes_fails(sound, redshift_rig):
    with prefixes_denied(lambda text: "/load/" in text, redshift_rig.s3):
        assert verdicts(doctor()) == {"warehouse": "failed", "sweep": "failed"}


def test_a_lake_that_denies_one_of_its_prefixes_fails(home):
    with folders_denied(lambda path: "/lake/ledger/" in path):
        assert "ledger" in doctor()["lake"]["detail"]


def test_a_queue_that_could_lose_messages_fails(unswept, make_queue, monkeypatch):
    dead_letters = make_queue(fifo=False).rpartition("/")[2]
    redrive = {"deadLetterTargetArn": f"arn:aws:sqs:us-east-1:000000000000:{dead_letters}", "maxReceiveCount": 3}
    queue = make_queue(
        fifo=False, MessageRetentionPeriod=3600, MaximumMessageSize=256 << 10, RedrivePolicy=json.dumps(redrive)
    )
    monkeypatch.setenv("KDS_CDC_QUEUE_URL", queue)
    assert verdicts(doctor()) == {
        "queue type": "warning",
        "queue retention": "failed",
        "queue redrive": "failed",
        "message size": "warning",
    }


def test_each_broken_back_end_is_reported_without_secrets(sound, monkeypatch):
    monkeypatch.setenv("KDS_CDC_QUEUE_URL", sound.landing.client.meta.endpoint_url + "/000000000000/missing.fifo")
    monkeypatch.setenv("KDS_CDC_LANDING_URL", "s3://missing-bucket")
    monkeypatch.setenv("KDS_CDC_STATE_URL", f"postgresql://kds:hunter2@127.0.0.1:{free_port()}/kds")
    monkeypatch.setenv("KDS_CDC_WAREHOUSE_URL", f"redshift://kds:hunter2@127.0.0.1:{free_port()}?region=eu-west-1")
    faults = doctor()
    assert verdicts(faults) == dict.fromkeys(
        ["queue", "landing", "lake region", "state", "warehouse", "sweep", "database quota"], "failed"
    )
    assert "hunter2" not in str(faults)


def test_a_store_that_ignores_conditions_fails(unswept, monkeypatch):
    def overwrite(store, objects):
        for key, data in objects.items():
            store.client.put_object(Bucket=store.bucket, Key=key, Body=data)

    monkeypatch.setattr(S3Store, "put", overwrite)
    assert verdicts(doctor()) == {"landing": "failed", "lake": "failed"}


def test_a_warehouse_without_access_to_the_lake_fails(unswept, redshift_rig):
    def deny(sql):
        if sql.startswith("UNLOAD"):
            raise Refusal("S3ServiceException:Access Denied,Status 403")

    redshift_rig.before = deny
    assert "IAM role" in doctor()["warehouse"]["detail"]
    assert not list(unswept.lake.walk([""]))


def test_a_warehouse_that_misreads_a_type_fails(unswept, monkeypatch):
    copy = transfers.copy

    def misread(backend, s3, table, *rest):
        copy(backend, s3, table, *rest)
        backend.run(f"UPDATE {table} SET seen_at = date_trunc('second', seen_at)")

    monkeypatch.setattr(transfers, "copy", misread)
    assert doctor()["warehouse"]["detail"].endswith("changed seen_at")


def test_a_mapping_past_the_database_quota_fails(unswept):
    unswept.state.tenants.register(Tenant(f"store{number}", "c1", f"tenant_{number}") for number in range(59))
    assert doctor()["database quota"]["detail"].startswith("61 of 60")


@pytest.mark.parametrize(("urls", "verdict"), [("[]", "warning"), ('["nonsense://hunter2"]', "failed")])
def test_alerts_that_would_reach_nobody_are_reported(unswept, monkeypatch, urls, verdict):
    monkeypatch.setenv("KDS_CDC_ALERT_URLS", urls)
    faults = doctor()
    assert verdicts(faults) == {"alerts": verdict}
    assert "hunter2" not in str(faults)


def test_postgresql_passes_as_the_warehouse_until_its_user_may_not_write(on_postgres, warehouse_server):
    assert verdicts(doctor()) == {"tenants": "warning"}
    run_sql(warehouse_server.url("kds"), "REVOKE INSERT ON curated.kitchen_orders FROM kds")
    assert verdicts(doctor()) == {"tenants": "warning", "sweep": "failed"}


def test_an_iceberg_catalog_that_is_down_fails(home, monkeypatch):
    monkeypatch.setenv("KDS_CDC_ICEBERG_CATALOG_URL", f"postgresql://kds:hunter2@127.0.0.1:{free_port()}/iceberg")
    faults = doctor()
    assert verdicts(faults) == {"tenants": "warning", "iceberg": "failed", "sweep": "failed"}
    assert "hunter2" not in str(faults)
