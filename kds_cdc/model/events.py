"""Message bodies as a frame: their exact bytes, and what they say or why they could not be read."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl
from msgspec.structs import astuple
from xxhash import xxh3_64_intdigest

from kds_cdc.model import partial_images
from kds_cdc.model.entities import ENTITIES, KEY_COLUMN, MAX_KEY_LENGTH, STORE_COLUMN
from kds_cdc.model.envelope import MAX_DEPTH, MAX_HEAD_BYTES, Bodies, Envelope, Reader, check, read_envelope
from kds_cdc.model.frames import hexed
from kds_cdc.model.messages import MAX_BODY_BYTES, Cause, RejectedError
from kds_cdc.model.shapes import PLACEHOLDERS

CREATE = "c"
UPDATE = "u"
TRUNCATE = "t"
DELETE = "d"
SNAPSHOT = "r"
_ROW_OPERATIONS = frozenset((CREATE, UPDATE, DELETE, SNAPSHOT))

PARSER = 2
"""Raise it when a body would be read differently. Promotion reads a message again if another parser landed it."""

BODY = pl.Schema({"head": pl.Categorical(), "tail": pl.Binary(), "size": pl.Int64()})
"""`size` is the tail's, for whoever leaves the bodies unread."""
PARSED = pl.Schema(
    {
        "db": pl.String(),
        "table": pl.String(),
        "server_id": pl.Int64(),
        "file": pl.String(),
        "pos": pl.Int64(),
        "row": pl.Int64(),
        "source_ms": pl.Int64(),
        "gtid": pl.String(),
        "key": pl.String(),
        "own_store": pl.String(),
        "parent": pl.String(),
        "bump": pl.String(),
        "soft_deleted": pl.Boolean(),
        "images": pl.Int64(),
        "partial": pl.Boolean(),
        "op": pl.String(),
        "emitted_ns": pl.Int64(),
        "cause": pl.String(),
        "detail": pl.String(),
        "parser": pl.Int64(),
    }
)
"""The first are the fields of `Source`. Names and guids are in lower case, and NULL where the row has none.

`images` is a hash of both row images. `partial` marks a delete that does not carry the row's last values.
"""

IDENTITY = ("table", "key", "op", "server_id", "file", "pos", "row", "images")
"""Messages that agree on all of these are copies of one event."""

_REFERENCES = ("key", "own_store", "parent", "bump")
_UNREAD = Envelope()
_NO_ROW: tuple[Any, ...] = (None,) * 7


def parse(reader: Reader, given: Sequence[bytes]) -> pl.DataFrame:
    """The columns of `PARSED` and `BODY`, for at least one body."""
    split = given if isinstance(given, Bodies) else Bodies(given)
    tails = pl.Series(split.tails, dtype=pl.Binary)
    columns = zip(*_records(reader, split, *_doubtful(tails)), strict=True)
    parsed = [pl.Series(name, values, dtype) for (name, dtype), values in zip(PARSED.items(), columns, strict=True)]
    distinct = {head: place for place, head in enumerate(set(split.heads))}
    heads = pl.Series([head.decode() for head in distinct], dtype=BODY["head"])
    places = pl.Series(list(map(distinct.__getitem__, split.heads)), dtype=pl.UInt32)
    body = {"head": heads.gather(places), "tail": tails, "size": tails.bin.size().cast(pl.Int64)}
    return _checked(pl.DataFrame(parsed)).with_columns(**body)


def heads_and_tails(messages: pl.DataFrame) -> Iterator[tuple[bytes, bytes]]:
    """The two parts of each body in a frame of landing or tenant RAW, as a `Reader` takes them."""
    distinct = messages["head"].unique()
    heads = {code: text.encode() for code, text in zip(distinct.to_physical(), distinct, strict=True)}
    return zip(
        map(heads.__getitem__, messages["head"].to_physical().to_list()), messages["tail"].to_list(), strict=True
    )


def bodies(messages: pl.DataFrame) -> list[bytes]:
    """The exact bytes of each message."""
    return [head + tail for head, tail in heads_and_tails(messages)]


def _doubtful(tails: pl.Series) -> tuple[set[int], set[int]]:
    """The places of the bodies that might not pass `check`, which is slow, and of those with a placeholder."""
    try:
        text = tails.cast(pl.String).str
    except pl.exceptions.ComputeError:
        return set(range(tails.len())), set(range(tails.len()))
    brackets = text.count_matches("{", literal=True) + text.count_matches("[", literal=True)
    is_extreme = (brackets > MAX_DEPTH) | (text.len_bytes() > MAX_BODY_BYTES - MAX_HEAD_BYTES)
    return set(is_extreme.arg_true()), set(text.contains_any(PLACEHOLDERS).arg_true())


def _records(reader: Reader, bodies: Bodies, to_check: set[int], marked: set[int]) -> Iterator[tuple[Any, ...]]:
    """The rows of `PARSED`. This is the pipeline's hottest code."""
    for place, (head, tail) in enumerate(zip(bodies.heads, bodies.tails, strict=True)):
        envelope, emitted_ns, facts, cause, detail = _UNREAD, None, _NO_ROW, None, None
        try:
            if place in to_check:
                check(head, tail)
            envelope = read_envelope(head, tail)
            op, table = envelope.op, (envelope.source.table or "").lower()
            emitted_ns = envelope.ts_ns or (envelope.ts_us or (envelope.ts_ms or 0) * 1000) * 1000
            if table not in ENTITIES:
                cause = (Cause.DDL if envelope.ddl else Cause.UNSUPPORTED_TABLE).value
            elif op in _ROW_OPERATIONS:
                row, missing = reader.row(head, envelope, table), None
                if place in marked or (op in (UPDATE, DELETE) and partial_images.may_be_partial(envelope, row.shape)):
                    missing = partial_images.what_is_missing(envelope, row.shape)
                if missing and op != DELETE:
                    raise RejectedError(Cause.PARTIAL_IMAGE, missing)
                images = xxh3_64_intdigest(envelope.after, xxh3_64_intdigest(envelope.before)) >> 1
                soft_deleted = float(row.soft_deleted) != 0 if row.soft_deleted else False
                facts = (row.key, row.store, row.parent, row.bump, soft_deleted, images, missing is not None)
            elif op != TRUNCATE:
                cause = Cause.UNKNOWN_OPERATION.value
        except RejectedError as rejection:
            cause, detail = rejection.cause.value, rejection.detail
            if envelope.op in _ROW_OPERATIONS:
                facts = _legible_guids(envelope)
        yield astuple(envelope.source) + facts + (envelope.op, emitted_ns, cause, detail, PARSER)


def _legible_guids(envelope: Envelope) -> tuple[Any, ...]:
    """Whose row it is, for the diagnostics of an image that cannot be applied."""
    image, before = map(partial_images.values_of, (envelope.image, envelope.before))
    guids = (image.get(name) or before.get(name) for name in (KEY_COLUMN, STORE_COLUMN))
    return (*(guid if isinstance(guid, str) else None for guid in guids), *_NO_ROW[2:])


def _checked(events: pl.DataFrame) -> pl.DataFrame:
    """Reject rows that cannot be identified, and make every text safe for any state store to hold."""
    guids, texts = pl.col(_REFERENCES), pl.col("db", "table", "op", "file", "gtid", "detail", *_REFERENCES)
    names = pl.col("db", "table", *_REFERENCES)
    is_row = pl.col("cause").is_null() & (pl.col("op") != TRUNCATE)
    is_root = pl.col("table").is_in([name for name, entity in ENTITIES.items() if not entity.parent])
    # Redshift ignores trailing blanks when it compares, so it would merge keys that differ only in them.
    malformed = (guids.str.len_chars() > MAX_KEY_LENGTH) | guids.str.contains_any(["\0"]) | guids.str.ends_with(" ")
    faults = [
        (pl.col("key").is_null(), Cause.MISSING_KEY, f"The row has no {KEY_COLUMN}."),
        (
            is_root & pl.col("own_store").is_null() & (pl.col("op") != DELETE),
            Cause.MISSING_KEY,
            f"The row has no {STORE_COLUMN}.",
        ),
        (
            pl.any_horizontal(malformed),
            Cause.INVALID_KEY,
            f"A guid is over {MAX_KEY_LENGTH} characters long, holds a NUL or ends in a blank.",
        ),
    ]
    found = pl.coalesce(pl.when(is_row & fault).then(number) for number, (fault, _, _) in enumerate(faults))
    causes = pl.lit(pl.Series([cause.value for _, cause, _ in faults])).gather("fault")
    details = pl.lit(pl.Series([detail for _, _, detail in faults])).gather("fault")
    return (
        events.with_columns(hexed(events[name]) for name in _REFERENCES)
        .lazy()
        .with_columns(pl.when(names != "").then(names.str.to_lowercase()))
        .with_columns(fault=found)
        .with_columns(cause=pl.coalesce("cause", causes), detail=pl.coalesce("detail", details))
        .with_columns(texts.str.slice(0, 255).str.replace_all("\0", "\ufffd", literal=True))
        .drop("fault")
        .collect()
    )
