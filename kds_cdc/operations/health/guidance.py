"""What to do about a held message, by its cause."""

from kds_cdc.catalog.messages import Cause

_DAMAGED = "A redrive cannot help. Have the vendor send the row again, or load a baseline; then discard the message."
_DECLARE = "Declare the column's type in the `column_types` setting, then redrive."

GUIDANCE: dict[str, str] = {
    Cause.UNMAPPED_STORE: "Register the store with `kds-cdc tenants add` or `import`. Its messages are then loaded.",
    Cause.MISSING_PARENT: "It loads when its parent row arrives. If the parent predates the feed, load a baseline.",
    Cause.AMBIGUOUS_TENANT: "Items of two stores name this bump. It loads once the source corrects one of them.",
    Cause.TOO_LARGE: _DAMAGED,
    Cause.TOO_DEEP: _DAMAGED,
    Cause.NOT_UTF8: _DAMAGED,
    Cause.INVALID_JSON: _DAMAGED,
    Cause.NOT_DEBEZIUM: (
        "Its detail says what it holds. Have the vendor send Debezium's own JSON, with no transform, other converter or"
        " SNS wrapper. Then discard it."
    ),
    Cause.UNSUPPORTED_TABLE: (
        "`kds-cdc tables` prints a declaration that loads the table. If it is not needed, add it to the"
        " `ignored_tables` setting, then redrive."
    ),
    Cause.OTHER_DATABASE: (
        "To load that database too, list both in the `source_databases` setting. Otherwise add `NAME.*` to"
        " `ignored_tables`, then redrive."
    ),
    Cause.PARTIAL_IMAGE: (
        "Ask the vendor for binlog_row_image=FULL. Its row keeps its last whole version until it next changes, or you"
        " repair it with `kds-cdc baseline`. Then discard the message."
    ),
    Cause.UNKNOWN_OPERATION: "Ask the vendor what the operation means. Redrive after an upgrade, or discard it.",
    Cause.MISSING_KEY: (
        "Check the columns in the table's declaration, if it has one. Otherwise have the vendor check"
        " binlog_row_image=FULL and any column filters, and then discard it."
    ),
    Cause.INVALID_KEY: "Correct the table's `key`, or have the vendor correct the row and discard the message.",
    Cause.UNDECODABLE_VALUE: _DECLARE,
    Cause.UNSAFE_SCHEMA: _DECLARE,
}
