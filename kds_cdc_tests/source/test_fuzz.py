"""Set KDS_CDC_TEST_FUZZ_ROUNDS to try more than one seed."""

import json
import os
import random

import msgspec
import polars as pl
import pytest

from kds_cdc.debezium import events
from kds_cdc.debezium.bodies import Bodies
from kds_cdc.debezium.envelope import Reader, read_envelope
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import capture, feed, register
from kds_cdc_tests.source.binlog import Binlog, decimal_field, field
from kds_cdc_tests.source.support import STORES, held, outcomes, staged
from kds_cdc_tests.truth import CURATED, exported, query

SEEDS = range(int(os.getenv("KDS_CDC_TEST_FUZZ_ROUNDS", "1")))
SPLINTERS = [
    b'"',
    b"\\",
    b"{",
    b"}",
    b"[",
    b"]",
    b",",
    b":",
    b" ",
    b"\n",
    b"\0",
    b"\xff",
    b"null",
    b"-",
    b"e9",
    b"\\ud800",
]
SPLINTERS += [b'},"payload":', b',"payload":null', b',"schema":null', b',"op":"d"', b',"source":{}', b'"payload":{},']
VALUES = [None, True, False, 0, 1, -1, 127, 2**31, 10**11, 10**11 + 1, 2**63 - 1, -(2**63), 2**64, 10**38, -(10**70)]
VALUES += [0.5, -0.0, 1e300, 5e-324, "", " ", "\0", "0", "-0", "1e5", "NaN", "AQ==", "/w==", "é" * 40_000, "😀" * 64]
VALUES += [
    "0001-01-01",
    "0001-01-01T00:00:00+01:00",
    "9999-12-31T23:59:59Z",
    [],
    [1, [2]],
    {},
    {"scale": 1, "value": "AQ=="},
]
FIELDS = [field(name) for name in ("boolean", "int16", "int64", "double", "string", "bytes", "struct")]
FIELDS += [field("int64", f"time.{unit}{name}") for unit in ("", "Micro", "Nano") for name in ("Time", "Timestamp")]
FIELDS += [field("string", f"time.{name}") for name in ("Date", "IsoDate", "ZonedTimestamp")]
FIELDS += [field("bytes", "data.Bits", length="64"), field("struct", "data.VariableScaleDecimal")]
FIELDS += [decimal_field(*size) for size in ((1, 1), (14, 2), (38, 0), (38, 38), (65, 30))]


def splintered(draw, body):
    for _ in range(draw.randint(1, 2)):
        seams = [0, len(body) - 1, len(body), max(body.find(b',"payload"'), 0), draw.randint(0, len(body))]
        at = draw.choice([*seams, *[max(len(body) - draw.randrange(900), 0)] * 3])
        body = body[:at] + draw.choice([*SPLINTERS, b""]) + body[at + draw.choice([0, 0, 0, 1, 9, 10**6]) :]
    return body


def with_a_value_replaced(draw, body):
    holder = message = json.loads(body)
    while True:
        key = draw.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
        if not (holder[key] and isinstance(holder[key], dict | list)) or draw.random() < 0.05:
            holder[key] = draw.choice(VALUES)
            return json.dumps(message, indent=draw.choice([None, None, 1]), sort_keys=draw.random() < 0.1).encode()
        holder = holder[key]


def mutants(draw, count):
    bodies = [body for name in ("edges", "modes", "schemaless") for body in capture(name).bodies[::10]]
    mutations = draw.choices([splintered, with_a_value_replaced], k=count)
    return [mutate(draw, draw.choice(bodies)) for mutate in mutations]


@pytest.mark.parametrize("seed", SEEDS)
def test_splitting_off_the_schema_block_never_changes_what_a_body_says(seed):
    bodies = mutants(random.Random(seed), 3_000)
    whole = Bodies()
    whole.heads, whole.tails = [b""] * len(bodies), bodies
    split, plain = (events.parse(Reader(Settings().catalog), given) for given in (bodies, whole))
    assert events.bodies(split) == bodies
    assert (split["head"] != "").mean() > 0.3 and split["cause"].n_unique() > 8
    facts = pl.exclude(*events.BODY, "detail")
    pairs = zip(bodies, split.select(facts).rows(named=True), plain.select(facts).rows(named=True), strict=True)
    assert [(body[-200:], one, other) for body, one, other in pairs if one != other][:3] == []

    for body, cause in zip(bodies, split["cause"], strict=True):
        if cause is None:
            json.loads(body)


def assert_everything_accepted_is_readable(backends):
    assert {row.layer for row in held(backends)} == {"tenant_raw"}
    assert "pending" not in outcomes(backends)
    for table, (name, _) in CURATED.items():
        staged(backends, table)
        assert len(exported(backends, name)) == len(query(backends, f"SELECT * FROM curated.{name}"))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_damaged_message_fails_a_tenant(any_backends, seed):
    for name in ("edges", "modes", "schemaless"):
        new = capture(name).companies.keys() - any_backends.state.tenants.all().keys()
        register(any_backends, dict.fromkeys(new, "north"))
    feed(any_backends, mutants(random.Random(seed), 600))
    assert_everything_accepted_is_readable(any_backends)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_value_of_any_type_is_either_quarantined_or_loaded(any_backends, seed):
    """Each column meets two types, in two sweeps. The columns that curated tables compute with meet them all."""
    draw = random.Random(seed)
    register(any_backends, STORES)
    computed = ["create_time", "create_local_time", "update_time", "is_deleted", "status", "quantity", "customer_guid"]
    computed += ["prepared_local_time", "done_local_time", "device_id"]
    sent = 0
    for _ in range(2):
        bodies = []
        for number, type_ in enumerate(draw.sample([*FIELDS, *[None] * 6], len(FIELDS) + 6)):
            log = Binlog(schema=type_ is not None)
            for value in VALUES if type_ else draw.sample(VALUES, 3):
                row = {"guid": str(sent := sent + 1), "store_guid": "a", f"column_{number}": value}
                bodies.append(log.send("customers", row, types={f"column_{number}": type_}))
        log = Binlog(schema=False)
        for _ in range(60):
            guid = str(sent := sent + 1)
            links = {"orders": "store_guid", "items": "order_guid", "item_bumps": "item_guid"}
            for table, link in links.items():
                numbers = {name: draw.choice([*VALUES[:12], 2, 0.5, 1e300]) for name in draw.sample(computed, 7)}
                bodies.append(log.send(table, {"guid": guid, link: "a" if table == "orders" else guid} | numbers))
        feed(any_backends, bodies)
    assert_everything_accepted_is_readable(any_backends)
    assert outcomes(any_backends)["promoted"] > 500


@pytest.mark.parametrize("seed", SEEDS)
def test_reading_an_accepted_body_again_in_one_pass_gives_the_same_row(seed):
    draw, catalog = random.Random(seed), Settings().catalog
    sound = [body for name in ("edges", "evolve", "modes", "schemaless") for body in capture(name).bodies[::5]]
    accepted = events.parse(Reader(catalog), [*sound, *mutants(draw, 2_000)]).filter(pl.col("cause").is_null())
    accepted = accepted.drop_nulls("key")
    assert accepted.height > len(sound)

    def typed(row):
        values = zip(row.shape.columns.items(), msgspec.structs.astuple(row), strict=True)
        return [(name, wire.name, repr(value)) for (name, wire), value in values]

    quick, plain = Reader(catalog), Reader(catalog)
    for (head, tail), table, op in zip(events.heads_and_tails(accepted), *accepted.select("table", "op"), strict=True):
        is_delete = (op == "d") != (draw.random() < 0.1)  # a delete's values can be in an older version's body
        expected = plain.row(head, read_envelope(head, tail), table)
        assert typed(quick.row_again(head, tail, table, is_delete)) == typed(expected), tail
