"""Message bodies as a frame: their exact bytes, and what they say or why they could not be read."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import msgspec
import polars as pl
from msgspec.structs import astuple
from xxhash import xxh3_64_intdigest

from kds_cdc.catalog.entities import MAX_GUID_LENGTH, MAX_KEY_BYTES, NO_ENTITY, Entity
from kds_cdc.catalog.messages import MAX_BODY_BYTES, Cause, RejectedError
from kds_cdc.debezium import partial_images
from kds_cdc.debezium.bodies import MAX_DEPTH, MAX_HEAD_BYTES, Bodies, check
from kds_cdc.debezium.envelope import Envelope, Reader, read_envelope
from kds_cdc.debezium.keys import hexed
from kds_cdc.debezium.shapes import PLACEHOLDERS

CREATE = "c"
UPDATE = "u"
TRUNCATE = "t"
DELETE = "d"
SNAPSHOT = "r"
_ROW_OPERATIONS = frozenset((CREATE, UPDATE, DELETE, SNAPSHOT))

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
_NOT_PRIMARY = "An update changed the key, so it is not MySQL's primary key. Correct `key` in [tables.{}]."
_UNREAD = Envelope()
_NO_ROW: tuple[Any, ...] = (None,) * 7


def parse(reader: Reader, given: Sequence[bytes], *, redacted: bool = False) -> pl.DataFrame:
    """The columns of `PARSED` and `BODY`, for at least one body. A `redacted` one's NULLs do not make it partial."""
    split = given if isinstance(given, Bodies) else Bodies(given)
    tails = pl.Series(split.tails, dtype=pl.Binary)
    columns = zip(*_records(reader, split, *_doubtful(tails), redacted), strict=True)
    parsed = [pl.Series(name, values, dtype) for (name, dtype), values in zip(PARSED.items(), columns, strict=True)]
    distinct = {head: index for index, head in enumerate(set(split.heads))}
    heads = pl.Series([head.decode() for head in distinct], dtype=BODY["head"])
    indexes = pl.Series(list(map(distinct.__getitem__, split.heads)), dtype=pl.UInt32)
    body = {"head": heads.gather(indexes), "tail": tails, "size": tails.bin.size().cast(pl.Int64)}
    return _checked(pl.DataFrame(parsed), reader.catalog.entities.values()).with_columns(**body)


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
    """The indexes of the bodies that might not pass `check`, which is slow, and of those with a placeholder."""
    try:
        text = tails.cast(pl.String).str
    except pl.exceptions.ComputeError:
        return set(range(tails.len())), set(range(tails.len()))
    brackets = text.count_matches("{", literal=True) + text.count_matches("[", literal=True)
    is_extreme = (brackets > MAX_DEPTH) | (text.len_bytes() > MAX_BODY_BYTES - MAX_HEAD_BYTES)
    return set(is_extreme.arg_true()), set(text.contains("|".join(PLACEHOLDERS)).arg_true())


def _records(
    reader: Reader, bodies: Bodies, to_check: set[int], marked: set[int], redacted: bool
) -> Iterator[tuple[Any, ...]]:
    """The rows of `PARSED`. This is the pipeline's hottest code."""
    entities = reader.catalog.entities
    for index, (head, tail) in enumerate(zip(bodies.heads, bodies.tails, strict=True)):
        envelope, entity, emitted_ns, facts, cause, detail = _UNREAD, None, None, _NO_ROW, None, None
        try:
            if index in to_check:
                check(head, tail)
            envelope = read_envelope(head, tail)
            op, table = envelope.op, (envelope.source.table or "").lower()
            emitted_ns = envelope.ts_ns or (envelope.ts_us or (envelope.ts_ms or 0) * 1000) * 1000
            if (entity := entities.get(table)) is None:
                cause = (Cause.DDL if envelope.ddl else Cause.UNSUPPORTED_TABLE).value
            elif op in _ROW_OPERATIONS:
                row, missing = reader.row(head, envelope, table), None
                if index in marked or (op in (UPDATE, DELETE) and partial_images.may_be_partial(envelope, row.shape)):
                    missing = None if redacted else partial_images.what_is_missing(envelope, row.shape)
                if missing and op != DELETE:
                    raise RejectedError(Cause.PARTIAL_IMAGE, missing)
                if op == UPDATE and not entity.is_fixed and _changes_key(envelope, row):
                    raise RejectedError(Cause.INVALID_KEY, _NOT_PRIMARY.format(table))
                images = xxh3_64_intdigest(envelope.after, xxh3_64_intdigest(envelope.before)) >> 1
                soft_deleted = float(row.soft_deleted) != 0 if row.soft_deleted else False
                facts = (row.key, row.store, row.parent, row.bump, soft_deleted, images, missing is not None)
            elif op != TRUNCATE:
                cause = Cause.UNKNOWN_OPERATION.value
        except RejectedError as rejection:
            cause, detail = rejection.cause.value, rejection.detail
            if entity and envelope.op in _ROW_OPERATIONS:
                facts = _legible_keys(envelope, entity)
        yield (
            astuple(envelope.source)
            + facts
            + (envelope.op, emitted_ns, cause, detail, entity.parser if entity else NO_ENTITY)
        )


def _changes_key(update: Envelope, row: Any) -> bool:
    """Debezium sends a new primary key as a delete and a create. Applied as an update, the old row would stay."""
    try:
        former = row.shape.decode(update.before).key
    except msgspec.DecodeError:
        return False
    return bool(former and row.key) and former.lower() != row.key.lower()


def _legible_keys(envelope: Envelope, entity: Entity) -> tuple[Any, ...]:
    """Whose row it is, for the diagnostics of an image that cannot be applied."""
    image, before = map(partial_images.values_of, (envelope.image, envelope.before))

    def text(names: Sequence[str | None]) -> str | None:
        values = [image.get(name or "", before.get(name or "")) for name in names]
        return ",".join(map(str, values)) if all(isinstance(value, str | int) for value in values) else None

    return (text(entity.key), text([entity.store_column]), *_NO_ROW[2:])


def _checked(events: pl.DataFrame, entities: Collection[Entity]) -> pl.DataFrame:
    """Reject rows that cannot be identified, and make every text safe for any state store to hold."""
    keys, texts = pl.col(_REFERENCES), pl.col("db", "table", "op", "file", "gtid", "detail", *_REFERENCES)
    names = pl.col("db", "table", *_REFERENCES)
    is_row = pl.col("cause").is_null() & (pl.col("op") != TRUNCATE)

    def lacks(columns: Mapping[str, str | None]) -> pl.Expr:
        details = {table: f"The row has no {column}." for table, column in columns.items()}
        return pl.col("table").replace_strict(details, default=None, return_dtype=pl.String)

    has_guids = pl.col("table").is_in([entity.name for entity in entities if entity.is_fixed])
    is_long = (has_guids & (keys.str.len_chars() > MAX_GUID_LENGTH)) | (keys.str.len_bytes() > MAX_KEY_BYTES)
    # Redshift ignores trailing blanks when it compares, so it would merge keys that differ only in them.
    is_malformed = pl.any_horizontal(is_long | keys.str.contains_any(["\0"]) | keys.str.ends_with(" "))
    no_key = pl.when(pl.col("key").is_null()).then(lacks({one.name: " or ".join(one.key) for one in entities}))
    no_store = pl.when(pl.col("own_store").is_null(), pl.col("op") != DELETE).then(
        lacks({one.name: one.store_column for one in entities if not one.parent})
    )
    missing = pl.when(is_row).then(pl.coalesce(no_key, no_store))
    invalid = pl.when(is_row, is_malformed).then(pl.lit("A key is too long, holds a NUL or ends in a blank."))
    cause = (
        pl.when(pl.col("missing").is_not_null())
        .then(pl.lit(Cause.MISSING_KEY.value))
        .when(pl.col("invalid").is_not_null())
        .then(pl.lit(Cause.INVALID_KEY.value))
        .otherwise("cause")
    )
    return (
        events.with_columns(hexed(events[name]) for name in _REFERENCES)
        .lazy()
        .with_columns(pl.when(names != "").then(names.str.to_lowercase()))
        .with_columns(missing=missing, invalid=invalid)
        .with_columns(cause=cause, detail=pl.coalesce("detail", "missing", "invalid"))
        .with_columns(texts.str.slice(0, 255).str.replace_all("\0", "\ufffd", literal=True))
        .drop("missing", "invalid")
        .collect()
    )
