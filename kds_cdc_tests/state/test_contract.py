from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import polars as pl
import pytest

from kds_cdc.backends.objects.local import LocalStore
from kds_cdc.backends.state import State
from kds_cdc.backends.state.batches import BATCH_OVERHEAD, REPLACED
from kds_cdc.backends.state.index import LATEST
from kds_cdc.catalog.batches import Batch, Layer, Status, new_batch_id, now
from kds_cdc.catalog.messages import Origin
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import ConflictError, InputError

LANDING, RAW, LOAD = list(Layer)[:3]


def finished(state, layer, tenant_id="a", place=None, **values):
    ends = {"first_place": place, "last_place": place, "last_position": place and f"at {place}"}
    batch = Batch(new_batch_id(), layer, tenant_id, **ends, **values)
    state.batches.start([batch])
    state.batches.finish([batch])
    return batch


def test_counters_lose_no_update_and_never_repeat_a_number(state):
    def work(n):
        state.counters.add("sum", n)
        state.counters.raise_to("highest", n)
        return state.counters.next("serial")

    with ThreadPoolExecutor(4) as pool:
        serials = list(pool.map(work, range(40)))
    assert [state.counters.get(name) for name in ("sum", "highest", "unknown")] == [sum(range(40)), 39, 0]
    assert len(set(serials)) == 40


def test_serial_numbers_go_on_rising_in_a_new_store(state, tmp_path):
    before = state.counters.next("revision")
    assert State(f"sqlite:///{tmp_path}/new.sqlite", lake=None).counters.next("revision") > before


def test_a_transaction_commits_all_of_its_calls_or_none(state):
    with pytest.raises(ZeroDivisionError), state.transaction():
        state.counters.add("landed", 5)
        finished(state, RAW)
        raise ZeroDivisionError
    assert (state.counters.get("landed"), state.batches.select(), state.checkpoints.positions(RAW, ["a"])) == (
        0,
        [],
        {},
    )


def test_a_batch_is_queued_until_the_next_layer_succeeds_with_it(state):
    taken = finished(state, RAW, rows=3, bytes=30, objects={"key": 1}, counts={"orders": 3})
    left, other = finished(state, RAW, rows=4, bytes=5), finished(state, RAW, "b")
    assert state.batches.queued(RAW, ["a"])[0] == taken
    assert sorted(one[:3] for one in state.batches.backlog()) == [("a", RAW, 7), ("b", RAW, 0)]

    given_up = Batch.following([taken], new_batch_id(), LOAD)
    state.batches.start([given_up])
    assert [one.status for one in state.batches.fail_running([LOAD], ["a"], "why")] == [Status.FAILED]
    with pytest.raises(ConflictError):
        state.batches.finish([given_up])
    assert len(state.batches.queued(RAW, ["a"])) == 2

    load = finished(state, LOAD, upstream_ids=[taken.id])
    assert state.batches.fail_running([LOAD], None, "too late") == []
    assert state.batches.queued(RAW, ["a", "b"]) == [left, other]
    assert state.batches.latest(LOAD, ["a", "b"]) == {"a": load}

    assert (state.batches.last_kept(RAW, ["a"]), state.batches.sizes(RAW, ["a"])) == (
        {"a": left},
        {"a": 35 + 2 * BATCH_OVERHEAD},
    )
    state.batches.change([left], retired=REPLACED)
    state.batches.dequeue_replaced(["a", "b"])
    assert (state.batches.kept(RAW, ["a"]), state.batches.queued(RAW, ["a", "b"])) == ([taken], [other])


def test_a_checkpoint_falls_for_newer_messages_but_not_for_a_replay(state):
    long_ago = now() - timedelta(days=1)
    steps = [(50, now(), 50), (None, now(), 50), (10, long_ago, 50), (20, long_ago + timedelta(hours=1), 50)]
    for place, landed_at, reached in [*steps, (5, now() + timedelta(seconds=1), 5)]:
        finished(state, LOAD, place=place, landed_at=landed_at)
        assert state.checkpoints.positions(LOAD, ["a"]) == {"a": f"at {reached}"}


def test_a_landing_object_counts_once_and_decisions_are_promoted_first(state):
    data, control = (Batch(name, LANDING, None, objects={f"{name}.key": 1}, rows=2) for name in ("1", "2"))
    for batch, origin in ((data, Origin.QUEUE), (data, Origin.QUEUE), (control, Origin.CONTROL)):
        state.landing.register(batch, origin)
    assert [batch.id for batch in state.landing.pending(10)] == ["2", "1"]
    state.landing.mark_promoted(["2"], "pass")
    assert [state.outcomes()[name] for name in ("landed", "pending")] == [4, 2]
    assert state.landing.backlog() == (2, 0, data.landed_at)
    assert [batch.id for batch in state.landing.between(None, data.landed_at)] == ["1"]


def test_a_mapping_that_contradicts_the_stored_one_adds_nothing(state):
    assert state.tenants.register([Tenant("a", "acme", "kds")] * 2) == [Tenant("a", "acme", "kds")]
    with pytest.raises(InputError, match="already has company acme"):
        state.tenants.register([Tenant("b", "acme", "kds"), Tenant("a", "zenith", "kds")])
    assert state.tenants.known(None) == state.tenants.known(["A", "a"]) == ["a"]


def test_a_failing_tenant_rests_twice_as_long_each_time_up_to_half_an_hour(state):
    state.tenants.register([Tenant("a", "acme", "kds")])
    for seconds in (15, 30, 60, 120, 240, 480, 960, 1800, 1800):
        before = now()
        state.tenants.record_attempts([], {"a": "why"})
        assert before <= state.tenants.failing()["a"].retry_at - timedelta(seconds=seconds) <= now()
    state.tenants.record_attempts(["a"], {})
    assert state.tenants.failing() == {}


def test_garbage_is_deleted_only_once_it_is_due(state, tmp_path):
    lake = LocalStore(tmp_path / "lake")
    lake.put({"now": b"", "later": b"", "kept": b""})
    state.garbage.add(["now", "never written"])
    state.garbage.add(["later"], 3600)
    state.garbage.collect(lake)
    assert [found.key for found in lake.walk([""])] == ["kept", "later"]
    assert state.garbage.listed(["now", "later"]) == {"later"}


def test_heads_come_back_as_they_were_whatever_their_text(state):
    texts = [
        "\ufeffmark",
        'a "quote"',
        "a,b",
        "two\nlines",
        "return\r",
        " blank",
        "null",
        "#",
        "\\.",
        "担々麺",
        "",
        None,
    ]
    keys = [text or f"key {n}" for n, text in enumerate(texts)]
    numbers = [None, 0, -1, (1 << 63) - 1] * 3
    values = {pl.String: texts, pl.Int64: numbers, pl.Boolean: [True, False, None] * 4}
    heads = pl.DataFrame({name: values[type(dtype)] for name, dtype in LATEST.items()}, LATEST)
    heads = heads.with_columns(id=pl.lit(None, pl.Int64), table=pl.lit("items"), key=pl.Series(keys))
    state.index.put_latest(heads)
    for row in heads.drop("id").iter_slices(1):
        assert state.index.latest("items", "key", row["key"]).drop("id").rows() == row.rows()
    assert (
        state.index.latest_after("items", 0, 100).drop("id").sort("key").rows() == heads.drop("id").sort("key").rows()
    )
    assert state.index.latest("orders", "key", heads["key"]).is_empty()
