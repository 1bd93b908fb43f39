"""Extracts and events made from the service capture."""

import json
from datetime import UTC, datetime, timedelta

from kds_cdc.operations.proof.verify import CHECKS
from kds_cdc_tests.captures import capture
from kds_cdc_tests.truth import query

SERVICE = capture("service")
TRUTH = SERVICE.folder / "truth"
TABLES = ("customers", "orders", "items", "item_bumps")


def write_extracts(folder, **tables):
    folder.mkdir(exist_ok=True)
    for table, rows in tables.items():
        (folder / f"{table}.ndjson").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return folder


def payload(body):
    return json.loads(body)["payload"]


def histories(table, bodies=None):
    """Each row's messages, by guid."""
    found = {}
    for body in bodies or SERVICE.bodies:
        if f'"table":"{table}"'.encode() in body and b'"op":"' in body:
            event = payload(body)
            found.setdefault((event["after"] or event["before"])["guid"], []).append(body)
    return found


def next_event(body, step=1, op="u", **changes):
    """A change that follows this one, `step` binlog files and hours later."""
    message = json.loads(body)
    event, source = message["payload"], message["payload"]["source"]
    event |= {"op": op, "before": None if op == "c" else event["after"], "after": event["after"] | changes}
    base, number = source["file"].split(".")
    source["file"] = f"{base}.{int(number) + 10 * step}"
    source["ts_ms"] += 3_600_000 * step
    event["ts_ns"] += 3_600 * 10**9 * step
    return json.dumps(message, separators=(",", ":")).encode()


def after_the_capture():
    """A time by which the source had stopped changing."""
    last = payload(SERVICE.bodies[-1])["source"]["ts_ms"]
    return datetime.fromtimestamp(last / 1000, UTC).replace(tzinfo=None) + timedelta(minutes=10)


def staged(backends, table, guid):
    (row,) = query(backends, f"SELECT * FROM staging.kds_{table} WHERE _key = '{guid.lower()}'")
    return row


def failed_checks(backends, *names):
    verdicts = [check.run(backends) for check in CHECKS if not names or check.name in names]
    return {
        one.name: [f"{fault['where']} {fault['what']}" for fault in one.named] for one in verdicts if not one.passed
    }
