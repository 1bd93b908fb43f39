import dagster as dg

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import TENANT_LAYERS
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import capture, register
from kds_cdc_tests.production.daemon import dagster_daemon, is_at_rest
from kds_cdc_tests.rig.aws import send
from kds_cdc_tests.truth import differences


def test_the_daemon_takes_a_one_group_queue_through_to_the_export(
    production, make_queue, postgres_url, tmp_path, monkeypatch
):
    service = capture("service")
    monkeypatch.setenv("KDS_CDC_QUEUE_URL", queue := make_queue())
    monkeypatch.setenv("KDS_CDC_BATCH_SECONDS", "2")
    monkeypatch.setenv("KDS_CDC_SWEEP_SHARDS", "2")
    backends = Backends(Settings.load())
    register(backends, service.companies)

    with dagster_daemon(tmp_path / "dagster", postgres_url, monkeypatch) as wait_for:
        send(queue, service.bodies)
        wait_for(lambda: is_at_rest(backends))
        with dg.DagsterInstance.get() as instance:
            assets = [dg.AssetKey(layer.value) for layer in TENANT_LAYERS]
            wait_for(lambda: all(instance.get_materialized_partitions(key) == set(service.companies) for key in assets))
            assert not instance.get_runs(dg.RunsFilter(statuses=[dg.DagsterRunStatus.FAILURE]))

    assert differences(backends, service) == []
    assert backends.state.outcomes()["landed"] >= len(service.bodies)
    assert backends.queue.is_empty()
