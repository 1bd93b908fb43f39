"""The columns of a row image, and the decoder that checks every value against them."""

import re
from base64 import b64encode
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any, Literal

import msgspec

from kds_cdc.catalog.column_rules import ColumnRules
from kds_cdc.catalog.entities import Entity
from kds_cdc.catalog.messages import BASELINE_SCHEMA, Cause, RejectedError
from kds_cdc.catalog.wire_types import (
    BINARY,
    BINARY_GUID,
    NUMBER,
    TEXT,
    UNTYPED,
    VARIABLE_DECIMAL,
    WireType,
    decode_spelled,
    exact_number,
    schema_type,
    zero_date,
)
from kds_cdc.debezium import keys

MAX_COLUMNS = 500
"""Redshift tables hold 1,600, which leaves room for the columns that a source has dropped."""
MAX_NAME_LENGTH = 64
"""MySQL's own limit."""

_UNAVAILABLE = b"__debezium_unavailable_value"
PLACEHOLDERS = [_UNAVAILABLE.decode(), b64encode(_UNAVAILABLE).decode(), _UNAVAILABLE.hex()]
"""What stands for an unchanged value that the connector does not have, as text and in both spellings of bytes."""

_NO_VALUE = Annotated[str, msgspec.Meta(max_length=0)]
_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')
_decode_remembering = lru_cache(maxsize=16_384, typed=True)(decode_spelled)
"""Values such as prices repeat, so their decoding is cached. The cache cannot take a JSON object or array."""
_PADDED_NUMBER = re.compile(r" *[+-]?(?:[0-9]{1,65}(?:\.[0-9]{0,30})?|\.[0-9]{1,30}) *")
_decode_members = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _Field(msgspec.Struct):
    type: str
    field: str = ""
    name: str | None = None
    parameters: dict[str, Any] | None = None
    optional: bool = True
    default: msgspec.Raw = msgspec.Raw()
    fields: list[_Field] = []


class Row(msgspec.Struct, gc=False, forbid_unknown_fields=True):
    """A decoded row image. Each shape has its own subclass, with a field per column, and names it as `shape`."""


class Shape:
    """Rows expose the columns that route them as `key`, `store`, `parent`, `bump` and `soft_deleted`."""

    def __init__(self, entity: Entity, rules: ColumnRules, columns: Mapping[str, WireType]) -> None:
        if len(columns) > MAX_COLUMNS:
            raise RejectedError(Cause.UNSAFE_SCHEMA, f"The row has more than {MAX_COLUMNS} columns.")
        self.entity, self._rules = entity, rules
        self.columns = {name: self._checked(name, wire) for name, wire in columns.items()}
        self.described: dict[str, str] = {}
        """The columns and types in the message's schema block, if it has one."""
        self.defaults: dict[str, msgspec.Raw] = {}
        """The default of each NOT NULL column that has one, as the block spells it."""
        self.has_block = False

        self._fields, properties = _fields_and_properties(entity, self.columns)
        # msgspec matches only names that JSON writes without escapes.
        plain = not any(map(_NEEDS_ESCAPE.search, self.columns))
        self._row = msgspec.defstruct(
            "Row",
            [(self._fields[name], wire.annotation | None, None) for name, wire in self.columns.items()],
            bases=(Row,),
            namespace=properties | {"shape": self},
            rename={field: name for name, field in self._fields.items()} if plain else None,
        )
        takes_objects = VARIABLE_DECIMAL in self.columns.values()
        hook = decode_spelled if takes_objects else _decode_remembering
        # Not being strict lets a number come as a string.
        options: dict[str, Any] = {"strict": False, "dec_hook": hook, "float_hook": exact_number}
        decoder = msgspec.json.Decoder(self._row, **options)
        self._decode_fields = decoder.decode
        self.decode: Callable[[msgspec.Raw], Any] = decoder.decode if plain else self._decode_by_name
        self.decode_payload = {
            is_delete: msgspec.json.Decoder(_payload(self._row, is_delete), **options).decode
            for is_delete in ((False, True) if plain else ())
        }
        """By whether it is a delete: decodes a whole payload straight to its `image`, passing over all else."""

    @classmethod
    def of_schema(cls, entity: Entity, rules: ColumnRules, schema: bytes) -> Shape:
        """The shape that a message's schema block describes. Without a block, it starts with no columns."""
        try:
            block = msgspec.json.decode(schema or b"null", type=_Field | None)
        except msgspec.DecodeError as error:
            raise RejectedError(Cause.UNSAFE_SCHEMA, _schema_fault(schema, error)) from None
        images = [part for part in block.fields if part.field in ("before", "after")] if block else []
        fields = images[-1].fields if images else []
        columns = {part.field: _wire_type(part) for part in fields}
        if block and block.name == BASELINE_SCHEMA:  # declared types describe the connector's spelling, not ours
            shape = cls(entity, replace(rules, declared={}), columns)
            shape.has_block = True
            return shape
        shape = cls(entity, rules, columns)
        shape.has_block = bool(fields)
        shape.described = {name: (TEXT if wire == BINARY else wire).name for name, wire in columns.items()}
        shape.defaults = {part.field: part.default.copy() for part in fields if part.default and not part.optional}
        return shape

    def fitted(self, image: msgspec.Raw, error: msgspec.ValidationError) -> tuple[Shape, msgspec.Raw]:
        """After `decode` has failed: a shape that has all of the image's columns, or an image that fits this one."""
        try:
            values = _decode_members(image)
        except msgspec.ValidationError:
            raise RejectedError(Cause.MISSING_KEY, "The event has no row image.") from None
        if not values.keys() <= self.columns.keys():
            return self._with_columns(values), image
        mended = {name: _mended(self.columns[name], value) for name, value in values.items()}
        if mended == values:
            detail = str(error).replace("unhashable type:", "Expected a single value, got")  # the cache's words
            advice = self._advice(detail.lower().rpartition("`$.")[2].removesuffix("`"))
            raise RejectedError(Cause.UNDECODABLE_VALUE, f"{detail[:200]}. {advice}".rstrip())
        return self, msgspec.Raw(msgspec.json.encode(mended))

    def _with_columns(self, names: Collection[str]) -> Shape:
        """A column that the image spells in another letter case takes that spelling."""
        types, spelled = {name.lower(): wire for name, wire in self.columns.items()}, set(map(str.lower, names))
        columns = {name: types.get(name.lower(), UNTYPED) for name in names}
        others = {name: wire for name, wire in self.columns.items() if name.lower() not in spelled}
        if len(columns) + len(others) > MAX_COLUMNS:  # earlier rows' columns must not count against this one
            others = {name: wire for name, wire in others.items() if wire is not UNTYPED}
        shape = Shape(self.entity, self._rules, columns | others)
        shape.described, shape.defaults, shape.has_block = self.described, self.defaults, self.has_block
        return shape

    def _checked(self, name: str, wire: WireType) -> WireType:
        if not 0 < len(name) <= MAX_NAME_LENGTH or "\0" in name:
            detail = (
                f"The column name {name[:MAX_NAME_LENGTH]!r} must have 1 to {MAX_NAME_LENGTH} characters, and no NUL."
            )
            raise RejectedError(Cause.UNSAFE_SCHEMA, detail)
        entity, lower = self.entity, name.lower()
        wire = self._rules.declared.get((entity.name, lower), wire)
        if wire == BINARY and lower in entity.guid_columns:
            return BINARY_GUID
        if lower in entity.references and entity.is_fixed:
            needed, fits = TEXT, wire in (TEXT, BINARY_GUID)
        elif lower in entity.numbers:
            needed, fits = NUMBER, wire.column is None or wire.column.is_number
        else:
            return wire
        if wire in (UNTYPED, TEXT):
            return needed
        if not fits:
            advice = self._advice(lower) or "Declare its type in column_types, then redrive."
            raise RejectedError(Cause.UNSAFE_SCHEMA, f"{lower} must be {needed.name}, but is {wire.name}. {advice}")
        return wire

    def _advice(self, column: str) -> str:
        """For a column that is no number, if only the declaration says that it must be one."""
        if self.entity.is_fixed or column != self.entity.soft_delete_column:
            return ""
        return f'Set soft_delete_column = "" in [tables.{self.entity.name}], then redrive.'

    def _decode_by_name(self, image: msgspec.Raw) -> Any:
        by_field = {self._fields.get(name, "unknown"): value for name, value in _decode_members(image).items()}
        return self._decode_fields(msgspec.json.encode(by_field))


def _payload(row: type, is_delete: bool) -> type:
    """It refuses a message that wraps its payload, since that brings a schema of its own."""
    fields: list[Any] = [("image", row), ("op", Literal["d"] if is_delete else Literal["c", "u", "r"])]
    fields += [(name, _NO_VALUE, "") for name in ("schema", "payload")]
    return msgspec.defstruct("Payload", fields, rename={"image": "before" if is_delete else "after"}, gc=False)


def _fields_and_properties(entity: Entity, columns: Mapping[str, WireType]) -> tuple[dict[str, str], dict[str, Any]]:
    """The struct field of each column, and a property for each role (`key`, `store` and so on) that has no field.

    A role that is one column and needs no conversion gives that column's field its name, which is faster to read.
    """
    roles = {
        "key": entity.key,
        "store": (entity.store_column,),
        "parent": entity.parent_key,
        "bump": (entity.bump_column,),
        "soft_deleted": (entity.soft_delete_column,),
    }
    spelled: dict[str | None, str] = {name.lower(): name for name in reversed(list(columns))}
    present = {role: [spelled[one] for one in own] for role, own in roles.items() if own and spelled.keys() >= {*own}}
    direct = {
        names[0]: role
        for role, names in present.items()
        if len(names) == 1 and (columns[names[0]] == TEXT or role == "soft_deleted")
    }
    fields = {name: direct.get(name, f"column_{n}") for n, name in enumerate(columns)}
    properties: dict[str, Any] = {role: None for role in roles if role not in direct.values()}
    for role in properties.keys() & present.keys():
        properties[role] = property(
            keys.of_row([fields[one] for one in present[role]], [columns[one] for one in present[role]])
        )
    return fields, properties


def _wire_type(field: _Field) -> WireType:
    try:
        return schema_type(field.type, field.name, field.parameters or {})
    except ValueError, TypeError, OverflowError:
        detail = (
            f"The schema block gives the column {field.field[:MAX_NAME_LENGTH]} parameters that its type cannot have."
        )
        raise RejectedError(Cause.UNSAFE_SCHEMA, detail) from None


def _schema_fault(schema: bytes, error: msgspec.DecodeError) -> str:
    """msgspec names a path in the block, like `$.fields[1].fields[7].type`. A person needs the column's name."""
    where = ""
    with suppress(msgspec.DecodeError, LookupError, TypeError, ValueError):
        image, column = map(int, re.findall(r"\.fields\[(\d+)\]", str(error))[:2])
        where = f" at the column {msgspec.json.decode(schema)['fields'][image]['fields'][column]['field']!s:.64}"
    return f"The schema block is not a Kafka Connect schema{where}: {error!s:.120}."


def _mended(wire: WireType, value: msgspec.Raw) -> msgspec.Raw:
    """Text in a column of another type: a placeholder, a zero date, or a number that JSON would not spell so."""
    if bytes(value)[:1] != b'"':
        return value
    text = msgspec.json.decode(value)
    if text in PLACEHOLDERS:
        return msgspec.Raw(b"null")
    is_number = wire == NUMBER or (wire.column and wire.column.is_number and not wire.is_spelled)
    if is_number and _PADDED_NUMBER.fullmatch(text):
        return msgspec.Raw(f"{Decimal(text):f}".encode())
    return value if (count := zero_date(wire, text)) is None else msgspec.Raw(b"%d" % count)
