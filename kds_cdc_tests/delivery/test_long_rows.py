"""Rows within the stated limits go through, however much text one tenant's day holds."""

import random
from base64 import b64encode

import pytest

from kds_cdc.catalog.batches import unobserved
from kds_cdc.errors import WarehouseMemoryError
from kds_cdc.scheduling.runner import STAGES
from kds_cdc.scheduling.sweep import sweep
from kds_cdc_tests.truth import exported


@pytest.mark.parametrize(("orders", "size"), [(2_500, 60_000), (2, 15_000_000)])
def test_long_text_reaches_the_export_whole(story, orders, size):
    texts = {f"order-{n}": b64encode(random.Random(n).randbytes(size * 3 // 4)).decode() for n in range(orders)}
    bodies = [story.change("orders", guid, store_guid="west", server_name=text) for guid, text in texts.items()]
    for start in range(0, orders, 250):
        story.land(bodies[start : start + 250])
    assert sweep(story.backends, unobserved) == {}
    rows = [row for _, row in exported(story.backends, "kitchen_orders")]
    assert len(rows) == orders
    assert [row["order_guid"] for row in rows if row["server_name"] != texts[row["order_guid"]]] == []


def test_a_tenant_that_needs_more_than_the_machine_has_fails_alone(story, monkeypatch):
    limits = []

    def curate(backends, job, real=STAGES["curated"]):
        if "west" in job.tenants:
            with backends.warehouse.write(job.database) as session:
                limits.extend(session.rows("SELECT current_setting('memory_limit')")[0])
            raise WarehouseMemoryError("DuckDB is out of memory.")
        real(backends, job)

    monkeypatch.setattr("kds_cdc.backends.machine.memory_bytes", lambda: 1 << 30)
    monkeypatch.setitem(STAGES, "curated", curate)
    story.land()
    assert sweep(story.backends, unobserved) == {"west": "curated: DuckDB is out of memory."}
    assert list(dict.fromkeys(limits)) == ["244.1 MiB", "488.2 MiB", "976.5 MiB", "1.0 GiB"]
