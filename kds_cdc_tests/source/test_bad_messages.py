import json
import sys
import time
from contextlib import suppress

import psutil

from kds_cdc.catalog.batches import unobserved
from kds_cdc.catalog.messages import Messages, Origin, Transport
from kds_cdc.debezium import events
from kds_cdc.layers.landing_raw import landing
from kds_cdc.scheduling.sweep import sweep
from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.source.binlog import Binlog, decimal_field, encode, field, unscaled
from kds_cdc_tests.source.support import STORES, causes, held, outcomes, staged

SECRET = "202-555-0184"
MEMORY_CAP = 1 << 30


def bad_messages(log):
    """The cause and body of each. Every one that names a row names `good`, and is newer than it."""
    row = {"guid": "good", "store_guid": "a", "phone": SECRET}
    whole = log.send("orders", row)

    def valued(value, type_):
        return log.send("orders", row | {"odd": value}, types={"odd": type_})

    by_cause = {
        "invalid_json": [
            whole[:-1],
            whole[:-40],
            whole[:50],
            whole + b"x",
            whole + whole,
            b"\0",
            valued("\ud800", None),
        ],
        "not_utf8": [whole.replace(b"202", b"\xff"), whole.decode().encode("utf-16")],
        "too_deep": [b"[" * 5_000, valued([], field("array")).replace(b"[]", b"[" * 101 + b"]" * 101)],
        "not_debezium": [
            json.dumps(body).encode()
            for body in (
                {"entity": "orders", "operation": "insert", "store_guid": "a", "payload": row},
                row,
                {"schema": {}, "payload": row},
                {"Type": "Notification", "TopicArn": "arn:aws:sns:us-east-1:1:kds", "Message": whole.decode()},
                ["software.amazon.payloadoffloading.PayloadS3Pointer", {"s3BucketName": "b", "s3Key": "k"}],
                {"op": "u", "source": "orders", "after": row},
                {},
                SECRET,
            )
        ],
        "unsupported_table": [log.send(table, row) for table in ("fryers", "../orders", "o'; --", "a\0\n\\.", None)],
        "unknown_operation": [log.send("orders", row, op) for op in ("m", "U", "", None, 5)],
        "missing_key": [
            *(log.send("orders", image) for image in (None, {}, {"store_guid": "a"}, {"guid": "good"})),
            encode(log.envelope("orders", "d", None, row)),
        ],
        "invalid_key": [log.order(guid) for guid in ("g" * 65, "good\0", "good ")] + [log.order("good", "a" * 10**5)],
        "undecodable_value": [
            valued(SECRET, decimal_field(10, 2)),
            valued(unscaled(10**10), decimal_field(10, 2)),
            valued(SECRET, field("int32")),
            valued(2**31, field("int32")),
            valued(2**63, field("int64")),
            valued(2**62, field("int64", "time.Timestamp")),
            valued(3_000_000, field("int32", "time.Date")),
            valued("2026-13-01T00:00:00Z", field("string", "time.ZonedTimestamp")),
            valued("NaN", field("double")),
            valued(20_616, field("string", "time.IsoDate")),
            valued("2026-06-12T12:00:00", field("string", "time.IsoDate")),
            valued("/w==", field("bytes", "data.Bits", length="2")),
            Binlog(schema=False).order("good", create_time=SECRET),
            Binlog(schema=False).order(7),
        ],
        "unsafe_schema": [
            valued(1, decimal_field(2, 5)),
            log.send("orders", row | {"c" * 65: 1}),
            log.send("orders", row | {"": 1}),
            log.send("orders", row | {f"c{n}": n for n in range(500)}),
            log.order(7),
            whole.replace(b'"type":"struct"', b'"type":5', 1),
        ],
    }
    return [(cause, body) for cause, bodies in by_cause.items() for body in bodies]


def test_bad_messages_are_landed_and_quarantined_while_their_neighbours_go_through(any_backends):
    register(any_backends, STORES)
    log = Binlog()
    first, bad = log.order("good", phone="kept"), bad_messages(log)
    bodies = [first, *(one for n, (_, body) in enumerate(bad) for one in (body, log.order(f"next-{n}", "b")))]
    transport = [Transport(f"message-{n}", "group", str(n)) for n in range(len(bodies))]
    batch = landing.land(any_backends, Messages(bodies, Origin.QUEUE, "test", transport))
    assert sweep(any_backends, unobserved) == {}

    rows = held(any_backends)
    assert [row.cause for row in rows] == [cause for cause, _ in bad]
    assert outcomes(any_backends) == {"promoted": len(bad) + 1, "quarantined": len(bad)}
    phones = staged(any_backends, "orders", "phone")
    assert (len(phones), phones["good"]) == (len(bad) + 1, "kept")
    assert events.bodies(landing.scan(any_backends, [batch.id]).collect()) == bodies
    for row in rows:
        assert (row.landing_id, row.message_id) == (batch.id, f"message-{row.landing_offset}")
        assert row.group_id and row.sequence_number and row.batch_id and row.layer == "tenant_raw"
        assert SECRET not in str(row)
    # Whatever could be read of a message is kept with it, to find its row and tenant by.
    for row in rows:
        if row.cause in ("undecodable_value", "unsafe_schema", "missing_key", "invalid_key"):
            assert row.table == "orders" and row.op and row.position and row.detail
    undecodable = next(row for row in rows if row.cause == "undecodable_value")
    assert "odd" in undecodable.detail
    assert (undecodable.key, undecodable.store) == ("good", "a")


def test_control_messages_are_ignored(backends):
    controls = [
        b"",
        b"null",
        b'{"schema":null,"payload":null}',
        b'{"ts_ms":1}',
        b'{"status":"BEGIN","id":"1","event_count":null}',
        b'{"source":{"table":"orders"},"ddl":"ALTER TABLE orders ADD x INT"}',
    ]
    feed(backends, controls)
    assert outcomes(backends) == {"ignored": len(controls)}


def test_an_event_without_usable_coordinates_is_placed_by_its_time(backends):
    register(backends, STORES)
    log = Binlog()
    faults = [{"file": None}, {"file": ""}, {"file": "bin"}, {"file": 7}, {"pos": None}, {"pos": -1}, {"pos": "9"}]

    def unplaced(guids):
        rows = ({"guid": guid, "store_guid": "a", "note": "unplaced"} for guid in guids)
        return [log.send("orders", row, **fault) for row, fault in zip(rows, faults, strict=True)]

    older, guids = unplaced(["placed"] * len(faults)), [str(n) for n in range(len(faults))]
    feed(backends, [log.order(guid, note="placed") for guid in ("placed", *guids)])
    feed(backends, older + unplaced(guids))
    assert staged(backends, "orders", "note") == {"placed": "placed"} | {str(n): "unplaced" for n in range(len(faults))}
    assert causes(backends) == {}


def test_ids_that_look_like_paths_or_sql_are_only_data(any_backends):
    register(any_backends, STORES)
    log = Binlog()
    ids = ["../../x", "/etc", "b/entity=x/", "'); drop table staging.kds_orders; --", "a\\", '"', "\\.", "\\n\n", "%"]
    rows = [body for one in ids for body in (log.order(one), log.item(one, one), log.order(f"in {one}", one))]
    feed(any_backends, rows)
    feed(any_backends, [log.order(one, "b") for one in ids])
    assert staged(any_backends, "items", "tenant_id") == dict.fromkeys(ids, "b")
    assert sorted(row.store for row in held(any_backends) if row.cause == "unmapped_store") == sorted(ids)
    keys = [found.key for store in (any_backends.lake, any_backends.landing) for found in store.walk([""])]
    assert keys and not [key for key in keys for one in ids if one in key]


_UNDER_A_CAP = """
from kds_cdc.backends import Backends
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import feed
from kds_cdc_tests.source.binlog import Binlog

backends, log, size = Backends(Settings.load()), Binlog(schema=False), 16 << 20
wrapped = lambda value: log.order("x", note="?").replace(b'"?"', value)
for body in (
    lambda: wrapped(b'"' + b"x" * size + b'"'),
    lambda: b"[" * (size - 1),
    lambda: wrapped(b'{"a":' * 10**6 + b"1" + b"}" * 10**6),
    lambda: b'{"schema":' + b'{"a":' * 10**6,
    lambda: b'{"schema":{}' + b"} " * (size // 3),
    lambda: wrapped(b"9" * 10**7),
    lambda: wrapped(b'0,' + b",".join(b'"%d":0' % n for n in range(10**5))),
    lambda: wrapped(b"[" + b"[]," * 300_000 + b"0]"),
    lambda: wrapped(b'"' + b"x" * (size - 500) + b'"'),
    lambda: wrapped(b"[" * 97 + b"]" * 97).replace(b'"x"', b'"deep"'),
):
    feed(backends, [body()])
"""


def test_the_largest_and_deepest_bodies_are_judged_under_a_memory_cap(backends):
    """The cap is on resident memory, as a container's is. An rlimit would count what allocators merely reserve."""
    register(backends, STORES)
    with psutil.Popen([sys.executable, "-c", _UNDER_A_CAP]) as child, suppress(psutil.NoSuchProcess):
        while child.poll() is None:
            if child.memory_info().rss > MEMORY_CAP:
                child.kill()
            time.sleep(0.005)
    assert child.returncode == 0
    found = [row.cause for row in held(backends)]
    assert found == ["too_large", *["too_deep"] * 3, "invalid_json", "undecodable_value", "unsafe_schema"]
    notes = staged(backends, "orders", "note")
    assert (len(notes["x"]), len(notes["deep"])) == ((16 << 20) - 500, 2 * 97)
