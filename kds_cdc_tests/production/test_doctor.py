import json

import pytest

from kds_cdc.backends.objects.s3 import S3Store
from kds_cdc.catalog.tenants import Tenant
from kds_cdc_tests.commands import kds
from kds_cdc_tests.rig.postgres import free_port
from kds_cdc_tests.rig.redshift import transfers
from kds_cdc_tests.rig.redshift.wire import Refusal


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
    production.state.tenants.register([Tenant("t1", "c1", "kds")])
    return production


def test_a_new_embedded_installation_lacks_only_tenants(home):
    assert verdicts(doctor()) == {"tenants": "warning"}
    assert "kds-cdc tenants import" in kds("doctor", status=None).stdout


def test_a_sound_installation_passes_and_is_left_clean(sound, redshift_rig):
    assert doctor() == {}
    assert {"COPY", "UNLOAD"} <= {sql.split()[0] for sql in redshift_rig.statements}
    assert [*sound.lake.walk([""]), *sound.landing.walk([""])] == []


def test_a_queue_that_could_lose_messages_fails(sound, make_queue, monkeypatch):
    dead_letters = make_queue(fifo=False).rpartition("/")[2]
    redrive = {"deadLetterTargetArn": f"arn:aws:sqs:us-east-1:000000000000:{dead_letters}", "maxReceiveCount": 3}
    queue = make_queue(fifo=False, MessageRetentionPeriod=3600, RedrivePolicy=json.dumps(redrive))
    monkeypatch.setenv("KDS_CDC_QUEUE_URL", queue)
    assert verdicts(doctor()) == {"queue type": "warning", "queue retention": "failed", "queue redrive": "failed"}


def test_each_broken_back_end_is_reported_without_secrets(sound, monkeypatch):
    monkeypatch.setenv("KDS_CDC_QUEUE_URL", sound.landing.client.meta.endpoint_url + "/000000000000/missing.fifo")
    monkeypatch.setenv("KDS_CDC_LANDING_URL", "s3://missing-bucket")
    monkeypatch.setenv("KDS_CDC_STATE_URL", f"postgresql://kds:hunter2@127.0.0.1:{free_port()}/kds")
    monkeypatch.setenv("KDS_CDC_WAREHOUSE_URL", f"redshift://kds:hunter2@127.0.0.1:{free_port()}?region=eu-west-1")
    faults = doctor()
    assert verdicts(faults) == dict.fromkeys(
        ["queue", "landing", "lake region", "state", "warehouse", "database quota"], "failed"
    )
    assert "hunter2" not in str(faults)


def test_a_store_that_ignores_conditions_fails(sound, monkeypatch):
    def overwrite(store, objects):
        for key, data in objects.items():
            store.client.put_object(Bucket=store.bucket, Key=key, Body=data)

    monkeypatch.setattr(S3Store, "put", overwrite)
    assert verdicts(doctor()) == {"landing": "failed", "lake": "failed"}


def test_a_warehouse_without_access_to_the_lake_fails(sound, redshift_rig):
    def deny(sql):
        if sql.startswith("UNLOAD"):
            raise Refusal("S3ServiceException:Access Denied,Status 403")

    redshift_rig.before = deny
    assert "IAM role" in doctor()["warehouse"]["detail"]
    assert not list(sound.lake.walk([""]))


def test_a_warehouse_that_misreads_a_type_fails(sound, monkeypatch):
    copy = transfers.copy

    def misread(backend, s3, table, *rest):
        copy(backend, s3, table, *rest)
        backend.run(f"UPDATE {table} SET seen_at = date_trunc('second', seen_at)")

    monkeypatch.setattr(transfers, "copy", misread)
    assert doctor()["warehouse"]["detail"].endswith("changed seen_at")


def test_a_mapping_past_the_database_quota_fails(sound):
    sound.state.tenants.register(Tenant(f"store{number}", "c1", f"tenant_{number}") for number in range(59))
    assert doctor()["database quota"]["detail"].startswith("61 of 60")
