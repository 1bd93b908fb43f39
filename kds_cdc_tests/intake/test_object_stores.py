"""One contract for both object stores, then what only S3 can do to us."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from kds_cdc.backends.objects import Swap
from kds_cdc.backends.objects.local import LocalStore
from kds_cdc.backends.objects.s3 import S3Store
from kds_cdc.catalog.batches import now
from kds_cdc.errors import ConflictError, InputError, MissingObjectError, ObjectsDeniedError, UnavailableError
from kds_cdc_tests.rig.aws_faults import answer, intercept, lose_answer, s3_error
from kds_cdc_tests.rig.denials import denied


@pytest.fixture
def s3(make_bucket):
    return S3Store(f"{make_bucket()}/some/prefix/")


@pytest.fixture(params=["local", "s3", pytest.param("moto", marks=pytest.mark.moto)])
def store(request, tmp_path):
    return LocalStore(tmp_path / "objects") if request.param == "local" else request.getfixturevalue("s3")


NOT_ON_MOTO = pytest.mark.parametrize("store", ["local", "s3"], indirect=True)
"""moto takes no lock between checking a condition and writing, and is slow over a thousand keys."""


def keys_under(store, *prefixes):
    return [entry.key for entry in store.walk(prefixes)]


def winners(attempt):
    def wins(number):
        try:
            attempt(b"writer %d" % number)
        except ConflictError:
            return None
        return b"writer %d" % number

    with ThreadPoolExecutor(8) as pool:
        return [data for data in pool.map(wins, range(8)) if data]


def test_objects_come_back_exactly_and_in_the_order_asked(store):
    objects = {f"tenant_id=a b+é/{number}": bytes([number]) * number for number in range(40)}
    store.put(objects)
    assert store.get(list(objects)[::-1]) == list(objects.values())[::-1]


def test_calls_with_no_keys_do_nothing(store):
    store.put({})
    store.swap([])
    store.delete([])
    assert store.get([]) == store.versions([]) == keys_under(store) == keys_under(store, "") == []


def test_a_put_or_delete_names_the_denied_keys_and_deals_with_the_rest(store):
    store.put({"closed/old": b"1", "open/old": b"2"})
    with denied(store, lambda path: "/closed/" in path):
        with pytest.raises(ObjectsDeniedError, match="closed") as put:
            store.put({"closed/a": b"3", "open/new": b"4", "closed/b": b"5"})
        with pytest.raises(ObjectsDeniedError, match="closed") as delete:
            store.delete(["closed/old", "open/old"])
    assert (sorted(put.value.keys), delete.value.keys) == (["closed/a", "closed/b"], ["closed/old"])
    assert sorted(keys_under(store, "")) == ["closed/old", "open/new"]


def test_the_first_missing_object_is_named(store):
    store.put({"here": b"1"})
    with pytest.raises(MissingObjectError, match="gone-1"):
        store.get(["here", "gone-1", "gone-2"])


def test_a_write_can_be_repeated_but_not_changed(store):
    store.put({"a/key": b"first"})
    store.put({"a/key": b"first"})
    with pytest.raises(ConflictError):
        store.put({"a/key": b"second"})
    assert store.get(["a/key"]) == [b"first"]


@NOT_ON_MOTO
def test_one_of_many_racing_writers_wins(store):
    assert winners(lambda data: store.put({"key": data})) == store.get(["key"])


def test_a_pointer_changes_only_from_the_version_that_was_read(store):
    assert store.versions(["p/latest"]) == [None]
    store.swap([Swap("p/latest", b"one", None)])
    [first] = store.versions(["p/latest"])
    store.swap([Swap("p/latest", b"two", first)])
    for stale in (Swap("p/latest", b"three", first), Swap("p/latest", b"two", first), Swap("p/latest", b"x", None)):
        with pytest.raises(ConflictError):
            store.swap([stale])
    assert store.get(["p/latest"]) == [b"two"]


def test_a_deleted_pointer_is_not_brought_back_by_a_stale_writer(store):
    store.swap([Swap("latest", b"one", None)])
    [version] = store.versions(["latest"])
    store.delete(["latest"])
    with pytest.raises(ConflictError):
        store.swap([Swap("latest", b"two", version)])
    assert store.versions(["latest"]) == [None]


@NOT_ON_MOTO
def test_one_of_many_racing_swaps_wins(store):
    store.swap([Swap("latest", b"start", None)])
    [version] = store.versions(["latest"])
    assert winners(lambda data: store.swap([Swap("latest", data, version)])) == store.get(["latest"])


def test_a_listing_has_only_the_folders_asked_for(store):
    store.put({"t=1/a": b"123", "t=1/deep/b": b"", "t=10/c": b"", "t=2/d": b""})
    assert keys_under(store, "t=1/", "t=2/", "t=3/") == ["t=1/a", "t=1/deep/b", "t=2/d"]
    entry = next(store.walk(["t=1/"]))
    assert entry.size == 3
    assert abs(entry.modified_at - now()) < timedelta(minutes=10)


@NOT_ON_MOTO
def test_listing_and_deleting_go_past_a_thousand_keys(store):
    keys = [f"many/{number:04}" for number in range(1003)]
    store.put(dict.fromkeys(keys, b""))
    assert keys_under(store, "many/") == keys
    store.delete(key for key in [*keys[1:], "never/there"])
    assert keys_under(store, "") == keys[:1]


def test_stores_in_one_bucket_keep_to_their_prefixes(make_bucket):
    bucket = make_bucket()
    lake, other = S3Store(f"{bucket}/lake"), S3Store(f"{bucket}/lake-2")
    lake.put({"key": b"1"})
    other.put({"key": b"2"})
    assert keys_under(lake, "") == ["key"]
    assert keys_under(S3Store(bucket), "") == ["lake-2/key", "lake/key"]
    assert lake.url("key") == f"{bucket}/lake/key"


def test_a_write_that_meets_a_concurrent_one_is_retried(s3):
    intercept(s3.client, "PutObject", s3_error(409, "ConditionalRequestConflict"), times=2)
    s3.put({"key": b"data"})
    assert s3.get(["key"]) == [b"data"]


def test_an_object_whose_answer_was_lost_is_not_a_conflict(s3):
    intercept(s3.client, "PutObject", lose_answer)
    s3.put({"key": b"data"})
    assert s3.get(["key"]) == [b"data"]


def test_a_swap_whose_answer_was_lost_is_not_a_conflict(s3):
    s3.swap([Swap("latest", b"one", None)])
    intercept(s3.client, "PutObject", lose_answer)
    s3.swap([Swap("latest", b"two", *s3.versions(["latest"]))])
    assert s3.get(["latest"]) == [b"two"]


def test_a_retried_swap_still_loses_to_another_worker(s3):
    s3.swap([Swap("latest", b"theirs", None)])
    intercept(s3.client, "PutObject", lose_answer)
    with pytest.raises(ConflictError):
        s3.swap([Swap("latest", b"ours", None)])


def test_a_download_that_breaks_off_is_repeated(s3):
    s3.put({"key": b"whole"})
    intercept(s3.client, "GetObject", answer(200, b"wh", **{"content-length": "5", "ETag": "x"}))
    assert s3.get(["key"]) == [b"whole"]


def test_a_delete_that_partly_fails_is_reported(s3):
    failure = b"<DeleteResult><Error><Key>kept</Key><Code>AccessDenied</Code></Error></DeleteResult>"
    intercept(s3.client, "DeleteObjects", answer(200, failure))
    with pytest.raises(UnavailableError, match="kept: AccessDenied"):
        s3.delete(["kept"])


@pytest.mark.parametrize(
    "call",
    [
        lambda store: store.get(["key"]),
        lambda store: store.put({"key": b""}),
        lambda store: store.versions(["key"]),
        lambda store: store.swap([Swap("key", b"", None)]),
        lambda store: keys_under(store, ""),
        lambda store: store.delete(["key"]),
    ],
)
def test_a_missing_bucket_is_an_outage_and_never_a_missing_object(make_bucket, call):
    with pytest.raises(UnavailableError, match="NoSuchBucket"):
        call(S3Store(f"{make_bucket()}-gone"))


def test_a_broken_connection_is_an_outage(aws, make_bucket, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    store = S3Store(make_bucket())
    intercept(store.client, "PutObject", lose_answer)
    with pytest.raises(UnavailableError):
        store.put({"key": b""})


@pytest.mark.parametrize("url", ["s3://", "s3://no spaces/x"])
def test_a_malformed_url_is_the_users_to_mend(aws, url):
    with pytest.raises(InputError):
        S3Store(url).get(["key"])


def test_a_missing_key_is_known_by_its_code_whichever_thread_built_the_error_class(s3, monkeypatch):
    raised_by_another_thread = S3Store(s3.url()).client
    monkeypatch.setattr(s3.client, "get_object", raised_by_another_thread.get_object)
    with pytest.raises(MissingObjectError):
        s3.get(["absent"])
