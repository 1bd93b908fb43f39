"""The commands that people type, as whole processes, on a small and on a large installation."""

import os
from unittest.mock import patch

from benchmarks.harness import BIN, installation, kds, middle, scratch, timed
from benchmarks.streams import Stream, write
from benchmarks.throughput import WEEK
from kds_cdc.catalog.batches import TENANT_LAYERS
from kds_cdc_tests.truth import query


def commands():
    """Each command after one capture, after the week's million events, and after three days without schema blocks."""
    streams = {"one capture": Stream(4, 1), "week": WEEK, "three days": Stream(200, 3, "schemaless", is_daily=True)}
    return {name: _time_all(stream) for name, stream in streams.items()}


def _time_all(stream):
    with scratch() as folder, installation(stream) as backends:
        results = {"ingest": kds("ingest", write(folder / "events.ndjson", stream.bodies()))}
        (order,) = query(backends, "SELECT * FROM curated.kitchen_orders WHERE customer_guid IS NOT NULL LIMIT 1")
        tenant_ids, tenant = list(backends.state.tenants.all()), order["tenant_id"]
        quick = {
            "--help": ["--help"],
            "status": ["status"],
            "query": ["query", "--tenant", tenant, "SELECT AVG(ticket_seconds) FROM curated.kitchen_orders"],
            "trace": ["trace", order["order_guid"]],
            "lineage": ["lineage", order["curated_batch_id"]],
            "quarantine list": ["quarantine", "list"],
            "run, idle": ["run"],
        }
        results |= {name: middle([kds(*arguments) for _ in range(3)]) for name, arguments in quick.items()}
        slow = {
            "verify": ["verify"],
            "tables": ["tables"],
            "report": ["report", "--output", folder / "report.html"],
            "replay one tenant from tenant_raw": ["replay", "--from", "tenant_raw", "--tenant", tenant],
            **{f"replay from {layer}": ["replay", "--from", layer] for layer in ("curated", "tenant_raw", "landing")},
            "tenants move": ["tenants", "move", tenant, "--company", "another"],
            "housekeeping": ["housekeeping"],
        }
        results |= {name: kds(*arguments) for name, arguments in slow.items()}

        # What the UI launches for a backfill: one run over the range of partitions.
        assets = ",".join(layer.value for layer in TENANT_LAYERS[1:])
        backfill = ["--select", assets, "--partition-range", f"{tenant_ids[0]}...{tenant_ids[-1]}"]
        replaying = ["--config-json", '{"ops": {"tenant_layers": {"config": {"replay": true}}}}']
        with patch.dict(os.environ, DAGSTER_HOME=str(backends.settings.home / "dagster")):
            materialize = [BIN / "dagster", "asset", "materialize", "-m", "kds_cdc.definitions"]
            results["backfill with replay"] = timed(*materialize, *backfill, *replaying)
        stream.check(backends)
        results["erase"] = kds("erase", order["customer_guid"])
    return results
