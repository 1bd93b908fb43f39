"""The columns that load files and staging tables have beside the source's own."""

from hashlib import sha256
from typing import NamedTuple

from kds_cdc.model.column_types import BIGINT, BOOLEAN, IDENTIFIER, TEXT, TIMESTAMP, Columns, ColumnType


class Described(NamedTuple):
    type: ColumnType
    description: str


TENANT = {
    "tenant_id": Described(IDENTIFIER, "The restaurant: its `store_guid` in lower case."),
    "company_id": Described(IDENTIFIER, "The company that the restaurant belongs to."),
}
_SHARED = TENANT | {
    "_key": Described(IDENTIFIER, "The row's `guid` in lower case."),
    "_parent_key": Described(IDENTIFIER, "An item's order, or a bump's item, in lower case."),
    "_bump_key": Described(IDENTIFIER, "The bump that an item names, in lower case."),
    "_claimant_key": Described(IDENTIFIER, "For a bump that names no item, an item that names or once named it."),
    "_deleted": Described(BOOLEAN, "The row was deleted or truncated at the source. It keeps its last values."),
    "_op": Described(IDENTIFIER, "The Debezium operation of this version: c, u, d or r."),
    "_position": Described(ColumnType(TEXT.kind, 1_100), "The source coordinates of this version, as `file:pos:row`."),
    "_source_at": Described(TIMESTAMP, "When the source wrote this version, in UTC."),
    "_cut_columns": Described(
        TEXT, "Columns whose text was cut or had a NUL replaced to fit Redshift. RAW has it whole."
    ),
    "_revision": Described(BIGINT, "Rises with each promotion. A row is replaced only by an equal or higher one."),
    "_landing_id": Described(IDENTIFIER, "The landing batch that holds the message."),
    "_landing_offset": Described(BIGINT, "The message's place in that batch."),
    "_load_batch_id": Described(IDENTIFIER, "The batch that wrote the load file."),
}
METADATA = _SHARED | {
    "_batch_id": Described(IDENTIFIER, "The batch that staged the row. NULL until a replay stages it again.")
}
LOAD_METADATA = _SHARED | {"_retracted": Described(BOOLEAN, "The row has left this tenant.")}

_RENAMED = "_source_column_"
_RESERVED_PREFIXES = (_RENAMED, "_kds_")
_REDSHIFT_NAME_BYTES = 127
_REDSHIFT_SYSTEM_COLUMNS = {"oid", "tableoid", "xmin", "xmax", "cmin", "cmax", "ctid", "insertxid", "deletexid"}


def types_of(columns: dict[str, Described]) -> Columns:
    return {name: column.type for name, column in columns.items()}


def staging_name(source_name: str) -> str:
    """The source's own name, unless no warehouse column can have it."""
    lower = source_name.lower()
    is_ours = lower in METADATA or lower in LOAD_METADATA or lower.startswith(_RESERVED_PREFIXES)
    name = _RENAMED + source_name if is_ours or lower in _REDSHIFT_SYSTEM_COLUMNS else source_name
    if len(encoded := name.encode()) > _REDSHIFT_NAME_BYTES:
        return f"{encoded[:100].decode(errors='ignore')}_{sha256(lower.encode()).hexdigest()[:8]}"
    return name
