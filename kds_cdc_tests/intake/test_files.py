import codecs
import gzip
import io
import json
import sys
import tracemalloc
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kds_cdc.backends.queue import documents, files
from kds_cdc.backends.queue.files import read_messages
from kds_cdc.catalog.batches import unobserved
from kds_cdc.catalog.messages import MAX_BODY_BYTES, Origin
from kds_cdc.errors import InputError
from kds_cdc.layers.landing_raw.landing import land
from kds_cdc.scheduling.sweep import sweep

VALUES = [{"payload": {"op": "c", "after": {"guid": str(n), "name": "crème\u2028} [\n"}}} for n in range(3)]
BODIES = [json.dumps(value, ensure_ascii=False).encode() for value in VALUES]
NDJSON = b"\n".join(BODIES) + b"\n"
PRETTY = [json.dumps(value, indent=2).encode() for value in VALUES]
SQS = [
    {
        "MessageId": f"id-{number}",
        "ReceiptHandle": "a-secret",
        "Body": body.decode(),
        "Attributes": {"MessageGroupId": "g", "SequenceNumber": str(10**30 + number), "SentTimestamp": "5"},
    }
    for number, body in enumerate(BODIES)
]
BROKEN = [BODIES[0][:30], b"{", b"[", b"[1, 2]", b"null", b"words", b'{"a": "\xff"}', b"\xff\x00", b"[" * 100_000]


@pytest.fixture
def read(tmp_path):
    def read(data):
        (tmp_path / "messages").write_bytes(data)
        return list(read_messages(tmp_path / "messages"))

    return read


def bodies(batches):
    return [body for batch in batches for body in batch.bodies]


FORMS = {
    "ndjson": NDJSON,
    "no last newline": NDJSON[:-1],
    "crlf": NDJSON.replace(b"\n", b"\r\n"),
    "blank lines": b"\n \r\n" + NDJSON.replace(b"\n", b"\n\n\t\n"),
    "array on one line": b"[" + b",".join(BODIES) + b"]",
    "array with an element a line": b"[\n" + b",\n".join(BODIES) + b"\n]\n",
    "an array a line": b"[" + BODIES[0] + b"]\n[" + b",".join(BODIES[1:]) + b"]\n",
    "receive-message": json.dumps({"Messages": SQS}, indent=4).encode(),
    "several receives": b"\n".join(json.dumps({"Messages": part}).encode() for part in (SQS[:1], [], SQS[1:])),
    "--query Messages": json.dumps(SQS, indent=4).encode(),
}
WRAPPINGS = {
    "plain": lambda data: data,
    "bom": lambda data: codecs.BOM_UTF8 + data,
    "utf-16": lambda data: data.decode().encode("utf-16"),
    "utf-16 big-endian": lambda data: codecs.BOM_UTF16_BE + data.decode().encode("utf-16-be"),
    "gzip": gzip.compress,
    "gzip members with a bom": lambda data: gzip.compress(codecs.BOM_UTF8 + data[:50]) + gzip.compress(data[50:]),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_bodies(read, form, wrapping):
    assert bodies(read(WRAPPINGS[wrapping](FORMS[form]))) == BODIES


@pytest.mark.parametrize("expected", [PRETTY[:1], PRETTY, [PRETTY[0], BODIES[1], PRETTY[2]]])
def test_pretty_printed_messages_keep_their_bytes(read, expected):
    assert bodies(read(b"\n".join(expected))) == expected


def test_an_array_keeps_a_bad_element_as_one_body(read):
    elements = [PRETTY[0], b"5", b'{"a": NaN}', b'{"a": "\xff"}', PRETTY[1]]
    assert bodies(read(b"[\n" + b",\n".join(elements) + b"\n]")) == elements


@pytest.mark.parametrize("data", [b"", b"\n\r\n", b"[]", codecs.BOM_UTF8, b'{"Messages": []}'])
def test_a_file_without_messages_gives_no_batch(read, data):
    assert read(data) == []


def test_receive_message_output_keeps_its_metadata_but_not_its_handles(read):
    [batch] = read(FORMS["receive-message"])
    last = batch.transport[2]
    assert (last.message_id, last.group_id, last.sequence_number) == ("id-2", "g", str(10**30 + 2))
    assert json.loads(last.attributes) == {"SentTimestamp": "5"}
    assert batch.origin is Origin.FILE


@pytest.mark.parametrize("broken", BROKEN, ids=lambda line: repr(line[:12]))
@pytest.mark.parametrize(("before", "after"), [(0, 1), (0, 3), (1, 1), (3, 0)])
def test_a_broken_line_is_one_body_among_its_neighbours(read, broken, before, after):
    lines = [*BODIES[:before], broken, *BODIES[:after]]
    assert bodies(read(b"\n".join(lines))) == lines


def test_a_file_of_nothing_but_broken_lines_is_still_read(read):
    assert bodies(read(b"\n".join(BROKEN))) == BROKEN


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.lists(st.sampled_from(BODIES) | st.binary().map(lambda data: b"{?" + data.translate(None, b"\r\n"))),
    st.sampled_from([b"\n", b"\r\n"]),
    st.integers(4, 200),
)
def test_lines_do_not_depend_on_where_blocks_end(lines, ending, block_bytes):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "BLOCK_BYTES", block_bytes)
        patch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(ending.join(lines))))
        assert bodies(read_messages(Path("-"))) == lines


def test_batches_are_capped_in_bodies_and_in_bytes(read, monkeypatch):
    assert [len(batch.bodies) for batch in read(b"{}\n" * 20_001)] == [20_000, 1]
    monkeypatch.setattr(files, "BATCH_BYTES", 2 * len(BODIES[0]))
    assert [len(batch.bodies) for batch in read(NDJSON)] == [2, 1]


def test_progress_adds_up_to_the_size_on_disk(tmp_path):
    path, pieces = tmp_path / "events.gz", []
    path.write_bytes(gzip.compress(NDJSON * 5000))
    list(read_messages(path, pieces.append))
    assert sum(pieces) == path.stat().st_size


def test_a_line_too_large_to_process_is_still_given_to_landing(read):
    large = b'{"a": "' + b"x" * MAX_BODY_BYTES + b'"}'
    assert [len(body) for body in bodies(read(large + b"\n" + BODIES[0]))] == [len(large), len(BODIES[0])]


@pytest.mark.parametrize(
    ("start", "filler", "reason"),
    [(NDJSON, b"x", "on line 4"), (b"", b"[", "is over 2 MiB"), (b"[\n", b" 1" * 99 + b",\n", "is over 2 MiB")],
    ids=["line", "first line", "document"],
)
def test_absurd_input_is_refused_without_being_held(read, monkeypatch, start, filler, reason):
    monkeypatch.setattr(files, "MAX_LINE_BYTES", 1 << 20)
    monkeypatch.setattr(files, "MAX_DOCUMENT_BYTES", 2 << 20)
    bomb = gzip.compress(start, mtime=0) + gzip.compress(filler * ((1 << 20) // len(filler))) * 2000
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=reason):
            read(bomb)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (gzip.compress(NDJSON, mtime=0)[:-12], "cut short"),
        (gzip.compress(NDJSON, mtime=0)[:-8] + bytes(8), "damaged gzip"),
        (NDJSON.decode().encode("utf-16")[:-1], "cut short"),
        (PRETTY[0][:-12], r"not complete, valid JSON \(line 6"),
        (b"[\n" + b"[" * 100_000, "not complete, valid JSON"),
        (b"// exported today\n" + PRETTY[0], r"not complete, valid JSON \(line 1"),
        (b"PK\x03\x04rest", "zip file"),
    ],
    ids=["gzip cut", "gzip damaged", "utf-16 cut", "pretty cut", "deep", "comment", "zip"],
)
def test_an_unreadable_file_is_refused_by_name_without_quoting_it(read, data, reason):
    with pytest.raises(InputError, match=f"messages .*{reason}") as refusal:
        read(data)
    assert "payload" not in str(refusal.value)


def test_an_array_of_too_many_values_is_refused(read, monkeypatch):
    monkeypatch.setattr(documents, "MAX_MESSAGES", 2)
    with pytest.raises(InputError, match="over 2 messages"):
        read(b"[1, 2, 3]")


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match="absent: No such file"):
        list(read_messages(tmp_path / "absent"))


def test_a_nul_in_a_message_id_does_not_stop_promotion(any_backends, read):
    attributes = {"MessageGroupId": "\0", "SequenceNumber": "\0"}
    (messages,) = read(json.dumps([{"MessageId": "a\0", "Body": "rubbish", "Attributes": attributes}]).encode())
    land(any_backends, messages)
    assert sweep(any_backends, unobserved) == {}
    assert any_backends.state.outcomes()["quarantined"] == 1
