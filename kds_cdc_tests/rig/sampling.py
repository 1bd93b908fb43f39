"""Slow tests that repeat one scenario over many cases run a sample of them, unless KDS_CDC_TEST_ALL_CASES=1."""

import os
from collections import defaultdict

import pytest

_STRIDE = 4
_SAMPLED = (
    "test_a_broken_shared_table_is_an_outage",
    "test_a_capture_converges_across_a_failover",
    "test_a_corrected_declaration_leaves_nothing",
    "test_a_denied_folder_or_prefix_stops_only_its_tenant",
    "test_a_denied_lake_or_zone_is_an_outage",
    "test_a_failed_tenant_alone_turns_red",
    "test_a_fault_stops_only_its_tenant",
    "test_a_later_declaration_loads_what_has_landed",
    "test_a_partial_delete_applies",
    "test_a_window_replays_only_its_part",
    "test_a_worker_that_wakes_leaves_no_trace",
    "test_any_history_in_any_order_converges",
    "test_arrival_order_duplicates",
    "test_bad_tenants_are_no_outage",
    "test_ctrl_c_is_an_interruption",
    "test_each_tenant_can_have_its_own_database",
    "test_older_rows_of_every_tenant_get",
)


@pytest.hookimpl(trylast=True)  # after `-k`, so that a case that is asked for alone runs
def pytest_collection_modifyitems(config, items):
    if os.getenv("KDS_CDC_TEST_ALL_CASES"):
        return
    cases = defaultdict(list)
    for item in items:
        if item.name.startswith(_SAMPLED):
            cases[item.path, item.originalname].append(item)
    left_out = [item for own in cases.values() for index, item in enumerate(own) if index % _STRIDE]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]
