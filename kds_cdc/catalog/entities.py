"""An entity: a source table that is loaded. Only its key is required, and every other column is taken as it comes."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from zlib import crc32

from kds_cdc.catalog.column_types import DOUBLE, Columns, Kind

MAX_GUID_LENGTH = 64
MAX_KEY_BYTES = 255
"""Of a declared table's key, with all its parts."""

_PARSER = 2
"""Raise it when a body would be read differently. Promotion reads a message again if another parser landed it."""


class Reading(Enum):
    """How the curated SQL reads a source column. One that the source lacks reads as NULL, or as false."""

    TEXT = auto()
    FLAG = auto()
    """True unless it is 0."""
    TIME = auto()
    """Epoch seconds, of which 0 is unset."""
    INTEGER = auto()
    AMOUNT = auto()


@dataclass(frozen=True)
class Entity:
    """Column names are in lower case."""

    name: str
    key: tuple[str, ...] = ("guid",)
    store_column: str | None = None
    parent: str | None = None
    """The entity whose tenant this one shares. It overrides `store_column`, which is stale once the parent moves."""
    parent_key: tuple[str, ...] = ()
    """The columns that hold the parent's key."""
    bump_column: str | None = None
    """Names a row of `claims`, which may have no other link to a tenant."""
    claims: str | None = None
    soft_delete_column: str | None = "is_deleted"
    created_column: str | None = None
    """Gives the row its day in the export, which is otherwise its parent's."""
    customer_column: str | None = None
    """Names the customer that `personal` columns describe."""
    personal: frozenset[str] = frozenset()
    """Columns that an erasure empties."""
    impersonal: frozenset[str] | None = None
    """If given, an erasure empties every column but these, so that it also covers columns that we don't know."""
    history: bool = False
    reference_types: tuple[tuple[str, str], ...] = ()
    """The `references` that have a declared type, each with its name. The type decides how a key is spelled."""
    reads: Mapping[str, Reading] = field(default_factory=dict, hash=False)
    """The columns that curated SQL of its own reads. Such an entity is keyed by guids, which no setting can change."""

    @property
    def staging_table(self) -> str:
        return f"staging.kds_{self.name}"

    @property
    def versions_table(self) -> str:
        return f"kds_meta.versions_{self.name}"

    @property
    def staged_tables(self) -> tuple[str, ...]:
        """The warehouse tables that its load files fill."""
        return (self.staging_table, self.versions_table) if self.history else (self.staging_table,)

    @property
    def history_view(self) -> str:
        return f"history.kds_{self.name}"

    @property
    def is_fixed(self) -> bool:
        return bool(self.reads)

    @cached_property
    def references(self) -> frozenset[str]:
        """The columns by which rows are identified and routed."""
        return frozenset(filter(None, (*self.key, self.store_column, *self.parent_key, self.bump_column)))

    @cached_property
    def guid_columns(self) -> frozenset[str]:
        """Columns whose text matches in any letter case."""
        return self.references | frozenset(filter(None, [self.customer_column]))

    @cached_property
    def numbers(self) -> frozenset[str]:
        """Columns that curated tables compute with. A row in which one is no number is quarantined."""
        read = (name for name, reading in self.reads.items() if reading is not Reading.TEXT)
        return frozenset(filter(None, (self.soft_delete_column, *read)))

    @property
    def essential_columns(self) -> frozenset[str]:
        """Columns that the pipeline computes with, and that therefore cannot be dropped, hashed or erased."""
        return self.guid_columns | self.numbers | frozenset(filter(None, [self.created_column]))

    @cached_property
    def parser(self) -> int:
        """A checksum of the settings that its messages are parsed by. Landing stores it with each message."""
        roles = (self.key, self.store_column, self.parent_key, self.bump_column, self.soft_delete_column)
        return crc32(repr((_PARSER, roles, *self.reference_types)).encode()) + NO_ENTITY + 1

    def is_personal(self, column: str) -> bool:
        return column.lower() in self.personal if self.impersonal is None else column.lower() not in self.impersonal

    def widened(self, known: Columns, seen: Columns) -> Columns:
        """Columns that hold the values of both. Names match without regard to case, as in MySQL."""
        columns, spelled = dict(known), {name.lower(): name for name in known}
        for spelling, type_ in seen.items():
            name = spelled.setdefault(spelling.lower(), spelling)
            columns[name] = columns.get(name, type_).widen(type_)
            if name.lower() in self.numbers and columns[name].kind is Kind.TEXT:
                columns[name] = DOUBLE
        return columns


NO_ENTITY = _PARSER
"""What landing stores in place of `Entity.parser` for a message that belongs to no entity."""
