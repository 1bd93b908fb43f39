"""The columns that load files and staging tables have beside the source's own."""

from hashlib import sha256
from typing import NamedTuple

from kds_cdc.catalog.column_types import BIGINT, BOOLEAN, IDENTIFIER, TEXT, TIMESTAMP, Columns, ColumnType


class Described(NamedTuple):
    type: ColumnType
    description: str


TENANT = {
    "tenant_id": Described(IDENTIFIER, "The restaurant: its `store_guid` in lower case."),
    "company_id": Described(IDENTIFIER, "The company that the restaurant belongs to."),
}
_SHARED = TENANT | {
    "_key": Described(IDENTIFIER, "The row's key, as text in lower case. Commas part a composite one."),
    "_parent_key": Described(IDENTIFIER, "The `_key` of the row's parent."),
    "_bump_key": Described(IDENTIFIER, "The bump that an item names, in lower case."),
    "_claimant_key": Described(IDENTIFIER, "For a bump that names no item, an item that names or once named it."),
    "_deleted": Described(BOOLEAN, "The row was deleted or truncated at the source. It keeps its last values."),
    "_unseen": Described(BOOLEAN, "All that has been seen of the row is its delete."),
    "_op": Described(IDENTIFIER, "The Debezium operation of this version: c, u, d or r."),
    "_position": Described(ColumnType(TEXT.kind, 1_100), "The source coordinates of this version, as `file:pos:row`."),
    "_source_at": Described(TIMESTAMP, "When the source wrote this version, in UTC."),
    "_cut_columns": Described(
        TEXT, "Columns changed to fit the warehouse: cut text, a replaced NUL or a zero date. RAW has them whole."
    ),
    "_revision": Described(BIGINT, "Rises with each promotion. A row is replaced only by an equal or higher one."),
    "_landing_id": Described(IDENTIFIER, "The landing batch that holds the message."),
    "_landing_offset": Described(BIGINT, "The message's place in that batch."),
    "_load_batch_id": Described(IDENTIFIER, "The batch that wrote the load file."),
}
METADATA = _SHARED | {
    "_batch_id": Described(IDENTIFIER, "The batch that staged the row. NULL until a replay stages it again.")
}
_ORDER = {
    "_version_id": Described(BIGINT, "Tells the row's versions apart."),
    "_sequence": Described(BIGINT, "Orders the versions of a row whose evidence conflicts. It is 0 for any other."),
    "_made_at": Described(TIMESTAMP, "When the row had these values, in UTC."),
    "_place": Described(BIGINT, "The binlog number and position as one integer, or -1."),
    "_sent_ns": Described(BIGINT, "When the connector sent the version."),
}
LOAD_METADATA = _SHARED | _ORDER
LOAD_METADATA["_retracted"] = Described(BOOLEAN, "The row has left this tenant.")
LOAD_METADATA["_current"] = Described(BOOLEAN, "It is the row's latest version. The others are only for history.")
VERSION_METADATA = _ORDER | {
    name: METADATA[name] for name in (*TENANT, "_key", "_op", "_position", "_cut_columns", "_revision", "_batch_id")
}
"""The columns of the tables behind the schema `history`."""
HISTORY = TENANT | {name: METADATA[name] for name in ("_key", "_op", "_position")}
HISTORY |= {
    "_deleted": Described(BOOLEAN, "This version is the row's delete."),
    "_version": Described(BIGINT, "Numbers the row's versions from 1, oldest first."),
    "_valid_from": Described(TIMESTAMP, "When the source wrote this version, in UTC."),
    "_valid_to": Described(TIMESTAMP, "When the next version or a TRUNCATE ended it. NULL for the newest."),
}

RENAMED = "_source_column_"
_RESERVED_PREFIXES = (RENAMED, "_kds_")
_REDSHIFT_NAME_BYTES = 127
_REDSHIFT_SYSTEM_COLUMNS = {"oid", "tableoid", "xmin", "xmax", "cmin", "cmax", "ctid", "insertxid", "deletexid"}


def types_of(columns: dict[str, Described]) -> Columns:
    return {name: column.type for name, column in columns.items()}


def staging_name(source_name: str) -> str:
    """The source's own name, unless no warehouse column can have it."""
    lower = source_name.lower()
    is_ours = lower in METADATA or lower in LOAD_METADATA or lower in HISTORY or lower.startswith(_RESERVED_PREFIXES)
    name = RENAMED + source_name if is_ours or lower in _REDSHIFT_SYSTEM_COLUMNS else source_name
    if len(encoded := name.encode()) > _REDSHIFT_NAME_BYTES:
        return f"{encoded[:100].decode(errors='ignore')}_{sha256(lower.encode()).hexdigest()[:8]}"
    return name
