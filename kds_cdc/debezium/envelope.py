"""Reading one Debezium message."""

import re
from itertools import islice
from typing import Annotated, Any

import msgspec
from msgspec import Raw

from kds_cdc.catalog.catalog import Catalog
from kds_cdc.catalog.messages import Cause, RejectedError
from kds_cdc.debezium.bodies import check_depth
from kds_cdc.debezium.shapes import Shape

_SHAPES_KEPT = 256

_SQL_COMMENT = re.compile(r"/\*.*?(?:\*/|\Z)|(?:--\s|#)[^\n]*", re.DOTALL)
_SQL_NAME = r"""(`[^`]+`|"[^"]+"|[\w$]+)"""
_TRUNCATE = re.compile(rf"truncate\b\s*(?:table\b\s*)?(?:{_SQL_NAME}\s*\.\s*)?{_SQL_NAME}[\s;]*", re.IGNORECASE)
_PLAIN_NAME = re.compile(r"[A-Za-z_$][\w$-]{0,39}")
_NAMES_SHOWN = 12

_Natural = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) - 1)]
_Milliseconds = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) // 10**6 - 1)]
_Microseconds = Annotated[int, msgspec.Meta(ge=0, le=(1 << 63) // 10**3 - 1)]
_ABSENT, _NULL = Raw(), Raw(b"null")


class Source(msgspec.Struct, gc=False, frozen=True):
    db: str | None = None
    table: str | None = None
    server_id: _Natural | None = None
    file: str | None = None
    pos: _Natural | None = None
    row: _Natural | None = None
    ts_ms: _Milliseconds | None = None
    gtid: str | None = None


_NO_SOURCE = Source()


class Envelope(msgspec.Struct, gc=False):
    op: str | None = None
    source: Source = _NO_SOURCE
    before: Raw = _ABSENT
    after: Raw = _ABSENT
    ts_ms: _Milliseconds | None = None
    ts_us: _Microseconds | None = None
    ts_ns: _Natural | None = None
    schema: Raw = _ABSENT
    payload: Raw = _ABSENT
    ddl: str | None = None

    @property
    def image(self) -> Raw:
        return self.before if self.op == "d" else self.after


_decode_envelope = msgspec.json.Decoder(Envelope).decode
_decode_members = msgspec.json.Decoder(dict[str, Raw]).decode


class Reader:
    """Remembers the schema blocks that it has seen."""

    def __init__(self, catalog: Catalog) -> None:
        self.catalog = catalog
        self._shapes: dict[tuple[bytes, str], Shape] = {}

    def row(self, head: bytes, envelope: Envelope, table: str) -> Any:
        """The event's row image as a `Row`, with every value checked and decoded. `table` is in lower case."""
        schema = (bytes(envelope.schema) if envelope.schema else head, table)
        if (shape := self._shapes.get(schema)) is None:
            if len(self._shapes) > _SHAPES_KEPT:
                self._shapes.clear()
            block = envelope.schema or (_decode_members(head + b"0}")["schema"] if head else b"")
            shape = self._shapes[schema] = Shape.of_schema(
                self.catalog.entities[table], self.catalog.rules, bytes(block)
            )
        image = (envelope.before if envelope.op == "d" else envelope.after) or _NULL  # `image`, without the call
        try:
            while True:
                try:
                    return shape.decode(image)
                except msgspec.ValidationError as error:
                    shape, image = shape.fitted(image, error)
                    self._shapes[schema] = shape
        except msgspec.DecodeError as error:
            raise RejectedError(Cause.INVALID_JSON, f"{error}.") from None

    def row_again(self, head: bytes, tail: bytes, table: str, is_delete: bool) -> Any:
        """The same for a body that has been accepted before. Nearly all take one pass over their bytes, and not two."""
        try:
            return self._shapes[head, table].decode_payload[is_delete](tail[:-1] if head else tail).image
        except KeyError, msgspec.DecodeError:
            return self.row(head, read_envelope(head, tail), table)


def read_envelope(head: bytes, tail: bytes) -> Envelope:
    """Raises `RejectedError` unless the message has an operation and a source."""
    try:
        envelope = _decode_envelope(tail[:-1] if head and tail[-1:] == b"}" else head + tail)
        if envelope.op and envelope.source is not _NO_SOURCE and not envelope.payload:
            return envelope
    except msgspec.DecodeError:
        pass
    return _read_plainly(head + tail)


def _read_plainly(body: bytes) -> Envelope:
    """Read any body member by member, and say what it is if it is no change event."""
    check_depth(body)
    members = _members(body)
    schema = members.get("schema", _ABSENT)
    if "payload" in members and ("schema" in members or len(members) == 1):
        members = _members(members["payload"])
    else:
        schema = _ABSENT
    if "source" not in members or not members.keys() & {"op", "ddl"}:
        raise _identify(members)
    try:
        source = _decode_members(members["source"])
    except msgspec.DecodeError:
        raise RejectedError(Cause.NOT_DEBEZIUM, "The envelope's source is not an object.") from None
    usable: dict[str, Any] = {"source": Source(**_usable(source, Source)), "schema": schema, "payload": _ABSENT}
    envelope = Envelope(**_usable(members, Envelope) | usable)
    return envelope if "op" in members else _as_truncation(envelope, members.get("databaseName", _NULL))


def _as_truncation(envelope: Envelope, current_database: Raw) -> Envelope:
    """With the connector's defaults, a TRUNCATE arrives only as a DDL message. No other DDL changes a row."""
    if not (match := _TRUNCATE.fullmatch(_SQL_COMMENT.sub(" ", envelope.ddl or "").strip())):
        raise RejectedError(Cause.DDL)
    named = _usable({"db": current_database}, Source).get("db")
    database, table = (name and name.strip('`"') for name in match.groups())
    source = msgspec.structs.replace(envelope.source, db=database or envelope.source.db or named, table=table)
    return msgspec.structs.replace(envelope, op="t", source=source)


def _members(text: bytes | Raw) -> dict[str, Raw]:
    try:
        if bytes(text).strip() in (b"", b"null"):
            raise RejectedError(Cause.TOMBSTONE)
        return _decode_members(text)
    except msgspec.ValidationError:
        kind = {b"[": "an array", b'"': "a string"}.get(bytes(text).lstrip()[:1], "a single value")
        raise RejectedError(Cause.NOT_DEBEZIUM, f"The JSON is {kind}, not an object.") from None
    except (msgspec.DecodeError, UnicodeError) as error:
        raise RejectedError(Cause.INVALID_JSON, f"{error}.") from None


def _usable(members: dict[str, Raw], struct: type[msgspec.Struct]) -> dict[str, Any]:
    """Leave out members of the wrong type, so that bad coordinates do not cost us the row."""
    values = {}
    for field in msgspec.structs.fields(struct):
        try:
            values[field.name] = msgspec.json.decode(members[field.name], type=field.type)
        except KeyError, msgspec.DecodeError:
            continue
    return values


def _identify(members: dict[str, Raw]) -> RejectedError:
    names = members.keys()
    if names and names <= {"ts_ms", "ts_us", "ts_ns"}:
        return RejectedError(Cause.HEARTBEAT)
    if {"status", "id", "event_count"} <= names:
        return RejectedError(Cause.TRANSACTION_MARKER)
    # A key that is no plain name could be a row's value.
    shown = [name if _PLAIN_NAME.fullmatch(name) else "?" for name in islice(names, _NAMES_SHOWN)]
    found = ", ".join(shown) + (f" and {len(names) - len(shown)} more" if len(names) > len(shown) else "")
    return RejectedError(Cause.NOT_DEBEZIUM, f"It has no op and source. Its top-level keys are: {found or 'none'}.")
