"""The columns of a row image, and the decoder that checks every value against them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec

from kds_cdc.model.column_rules import ColumnRules
from kds_cdc.model.entities import KEY_COLUMN, SOFT_DELETE_COLUMN, STORE_COLUMN, Entity
from kds_cdc.model.messages import BASELINE_SCHEMA, Cause, RejectedError
from kds_cdc.model.wire_types import NUMBER, TEXT, UNTYPED, VARIABLE_DECIMAL, WireType, decode_spelled, schema_type

MAX_COLUMNS = 500
"""Redshift tables hold 1,600, which leaves room for the columns that a source has dropped."""
MAX_NAME_LENGTH = 64
"""MySQL's own limit."""

_NEEDS_ESCAPE = re.compile(r'["\\\x00-\x1f]')
_decode_remembering = lru_cache(maxsize=16_384, typed=True)(decode_spelled)
"""Prices repeat. It cannot take a JSON object or array."""


class _Field(msgspec.Struct):
    type: str
    field: str = ""
    name: str | None = None
    parameters: dict[str, Any] | None = None
    fields: list["_Field"] = []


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
        """The columns and types in the schema block, if that is all that the shape comes from."""

        roles = {
            KEY_COLUMN: "key",
            STORE_COLUMN: "store",
            entity.parent_column or "<parent>": "parent",
            entity.bump_column or "<bump>": "bump",
            SOFT_DELETE_COLUMN: "soft_deleted",
        }
        self._fields = {name: roles.pop(name.lower(), f"column_{place}") for place, name in enumerate(self.columns)}
        # msgspec matches only names that JSON writes without escapes.
        plain = not any(map(_NEEDS_ESCAPE.search, self.columns))
        self._row = msgspec.defstruct(
            "Row",
            [(self._fields[name], wire.annotation | None, None) for name, wire in self.columns.items()],
            bases=(Row,),
            namespace=dict.fromkeys(roles.values()) | {"shape": self},
            rename={field: name for name, field in self._fields.items()} if plain else None,
        )
        takes_objects = VARIABLE_DECIMAL in self.columns.values()
        decoder = msgspec.json.Decoder(self._row, dec_hook=decode_spelled if takes_objects else _decode_remembering)
        self.decode: Callable[[msgspec.Raw], Any] = decoder.decode if plain else self._decode_by_name

    @classmethod
    def of_schema(cls, entity: Entity, rules: ColumnRules, schema: bytes) -> "Shape":
        """The shape that a message's schema block describes. Without a block, it starts with no columns."""
        try:
            block = msgspec.json.decode(schema or b"null", type=_Field | None)
            images = [part for part in block.fields if part.field in ("before", "after")] if block else []
            fields = images[-1].fields if images else []
            columns = {part.field: schema_type(part.type, part.name, part.parameters or {}) for part in fields}
        except (ValueError, TypeError, OverflowError):
            raise RejectedError(Cause.UNSAFE_SCHEMA, "The schema block is not a Kafka Connect schema.") from None
        if block and block.name == BASELINE_SCHEMA:  # declared types describe the connector's spelling, not ours
            return cls(entity, replace(rules, declared={}), columns)
        shape = cls(entity, rules, columns)
        shape.described = {name: wire.name for name, wire in columns.items()}
        return shape

    def fitted(self, image: msgspec.Raw, error: msgspec.ValidationError) -> "Shape":
        """After `decode` has failed: the shape with the image's other columns, if it lacked some."""
        try:
            names = msgspec.json.decode(image, type=dict[str, msgspec.Raw])
        except msgspec.ValidationError:
            raise RejectedError(Cause.MISSING_KEY, "The event has no row image.") from None
        if names.keys() <= self.columns.keys():
            detail = str(error).replace("unhashable type:", "Expected a single value, got")  # the cache's words
            raise RejectedError(Cause.UNDECODABLE_VALUE, f"{detail[:200]}.")
        columns = self.columns | {name: UNTYPED for name in names if name not in self.columns}
        if len(columns) > MAX_COLUMNS:  # earlier rows' columns must not count against this one
            columns = {name: wire for name, wire in columns.items() if name in names or wire is not UNTYPED}
        return Shape(self.entity, self._rules, columns)

    def _checked(self, name: str, wire: WireType) -> WireType:
        if not 0 < len(name) <= MAX_NAME_LENGTH or "\0" in name:
            raise RejectedError(Cause.UNSAFE_SCHEMA, f"A column name must have 1 to {MAX_NAME_LENGTH} characters.")
        entity, lower = self.entity, name.lower()
        wire = self._rules.declared.get((entity.name, lower), wire)
        if lower in entity.references:
            needed, fits = TEXT, wire == TEXT
        elif lower in entity.numbers:
            needed, fits = NUMBER, wire.column is None or wire.column.is_number
        else:
            return wire
        if wire is not UNTYPED and not fits:
            advice = "Declare its type in column_types, then redrive."
            raise RejectedError(Cause.UNSAFE_SCHEMA, f"{lower} must be {needed.name}, but is {wire.name}. {advice}")
        return needed if wire is UNTYPED else wire

    def _decode_by_name(self, image: msgspec.Raw) -> Any:
        values = msgspec.json.decode(image, type=dict[str, Any])
        by_field = {self._fields.get(name, "unknown"): value for name, value in values.items()}
        return msgspec.convert(by_field, self._row, dec_hook=decode_spelled)
