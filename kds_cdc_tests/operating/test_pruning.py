from datetime import UTC, datetime

import dagster as dg
import pytest

from kds_cdc.catalog.batches import TENANT_LAYERS
from kds_cdc.definitions import defs
from kds_cdc.orchestration.instance import open_instance
from kds_cdc.orchestration.partitions import TENANTS
from kds_cdc.orchestration.upkeep import DAILY_HOUR, HOURLY_TASKS, hourly_housekeeping
from kds_cdc_tests.captures import register
from kds_cdc_tests.commands import kds, kds_json
from kds_cdc_tests.operating.support import STORES, only_land
from kds_cdc_tests.orchestration.support import damaged_raw, materializations
from kds_cdc_tests.source.binlog import Binlog
from kds_cdc_tests.source.support import promote


def statuses(instance):
    """As the UI works them out when it has no cache."""
    assets = [dg.AssetKey(layer.value) for layer in TENANT_LAYERS]
    for asset in assets:
        instance.wipe_asset_cached_status([asset])
    found = [instance.get_status_by_partition(asset, list(STORES), TENANTS) for asset in assets]
    return [{store: status.value for store, status in one.items()} for one in found]


@pytest.mark.parametrize("storage", ["sqlite", "postgres"])
def test_pruning_keeps_each_partitions_status_and_newest_lineage(backends, home, storage, request, monkeypatch):
    if storage == "postgres":
        url = request.getfixturevalue("state_url").replace("postgresql:", "postgresql+psycopg2:")
        (home / "dagster").mkdir(parents=True)
        config = f"telemetry: {{enabled: false}}\nstorage: {{postgres: {{postgres_url: '{url}'}}}}"
        (home / "dagster/dagster.yaml").write_text(config)
    log = Binlog()
    register(backends, STORES)
    for _ in range(2):
        only_land(backends, [log.order("o1"), log.order("o2", "b")])
        kds("run")
    promote(backends, [log.order("o2", "b")])
    with damaged_raw(home, "b"):
        kds("run", status=1)
    monkeypatch.setenv("KDS_CDC_DAGSTER_HISTORY_DAYS", "0")

    with open_instance(backends.settings) as instance:
        before, runs = statuses(instance), instance.get_run_ids()
        assert before[-1] == {"a": "MATERIALIZED", "b": "FAILED"}
        newest = {(layer, store): metadata for layer, store, metadata in materializations(instance)}
        wanted = {"dagster": {"asset_events_deleted": 10, "runs_deleted": 1}}
        assert kds_json("housekeeping", "--only", "dagster", "--dry-run")["tasks"] == wanted
        assert instance.get_run_ids() == runs
        assert kds_json("housekeeping", "--only", "dagster")["tasks"] == wanted
        assert (statuses(instance), instance.get_run_ids()) == (before, runs[:2])
        assert sorted(materializations(instance)) == sorted((*place, facts) for place, facts in newest.items())
        assert not list(home.glob(f"dagster/**/{runs[2]}*"))


def test_the_schedule_runs_by_default_and_its_runs_succeed(backends):
    assert defs.resolve_schedule_def(hourly_housekeeping.name).default_status is dg.DefaultScheduleStatus.RUNNING
    with open_instance(backends.settings) as instance:
        for hour, tasks in ((DAILY_HOUR + 1, HOURLY_TASKS), (DAILY_HOUR, [*HOURLY_TASKS, "orphans", "dagster"])):
            context = dg.build_schedule_context(scheduled_execution_time=datetime(2027, 1, 1, hour, 17, tzinfo=UTC))
            request = hourly_housekeeping(context)
            run = defs.resolve_job_def("housekeeping").execute_in_process(request.run_config, instance=instance)
            (output,) = (event for event in run.all_events if event.is_successful_output)
            assert set(output.step_output_data.metadata) == set(tasks)
