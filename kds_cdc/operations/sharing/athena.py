"""Athena tables over the export. They read the pointers, so a query never sees a day twice or half written."""

import re
from collections.abc import Mapping

from kds_cdc.catalog import lake
from kds_cdc.catalog.catalog import Catalog
from kds_cdc.catalog.column_types import Columns, ColumnType, Kind
from kds_cdc.errors import InputError

PARTITIONS = ("company_id", "tenant_id", "dt")
_PROJECTION = {
    "projection.enabled": "true",
    # A list of ids would silently leave out new stores. With `injected`, Athena refuses a query that names no store.
    "projection.company_id.type": "injected",
    "projection.tenant_id.type": "injected",
    "projection.dt.type": "date",
    "projection.dt.format": "yyyy-MM-dd",
    # Rows without a date are exported under 1970-01-01, and a store's clock can be ahead.
    "projection.dt.range": "1970-01-01,NOW+1YEARS",
}
"""Athena computes each partition's folder, so none has to be registered."""
_TYPES = {Kind.TEXT: "string", Kind.UNKNOWN: "string", Kind.INTEGER: "int"}
_PLAIN_NAME = re.compile(r"[A-Za-z0-9_]+")


def statements(
    catalog: Catalog, staged: Mapping[str, Columns], lake_url: str, database: str, *, replace: bool = False
) -> list[str]:
    """Athena runs one statement at a time. `staged` has each entity's columns so far."""
    if not re.fullmatch(r"[a-z0-9_]{1,255}", database):
        raise InputError("An Athena database is named with lower-case letters, digits and underscores.")
    found = [f"CREATE DATABASE IF NOT EXISTS `{database}`"]
    properties = ",\n".join(f"  {_literal(name)} = {_literal(value)}" for name, value in _PROJECTION.items())
    for name, table in catalog.curated.items():
        # The files hold the partition columns too, but a table may declare each name only once.
        columns = ",\n".join(
            f"  `{column.lower()}` {_type(one.type)} COMMENT {_literal(one.description)}"
            for column, one in table.described(staged.get(table.entity.name, {})).items()
            if column not in PARTITIONS and _PLAIN_NAME.fullmatch(column)
        )
        location = f"{lake_url.rstrip('/')}/{lake.POINTER_PREFIX}entity={name}/"
        if replace:
            found.append(f"DROP TABLE IF EXISTS `{database}`.`{name}`")
        found.append(
            f"CREATE EXTERNAL TABLE IF NOT EXISTS `{database}`.`{name}` (\n{columns}\n)\n"
            f"COMMENT {_literal(table.grain)}\n"
            f"PARTITIONED BY ({', '.join(f'`{column}` string' for column in PARTITIONS)})\n"
            "ROW FORMAT SERDE 'org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe'\n"
            "STORED AS INPUTFORMAT 'org.apache.hadoop.hive.ql.io.SymlinkTextInputFormat'\n"
            "OUTPUTFORMAT 'org.apache.hadoop.hive.ql.io.HiveIgnoreKeyTextOutputFormat'\n"
            f"LOCATION {_literal(location)}\n"
            f"TBLPROPERTIES (\n{properties}\n)"
        )
    return found


def left_out(catalog: Catalog, staged: Mapping[str, Columns]) -> list[str]:
    """Source columns whose names have other characters than letters, digits and underscores."""
    return [
        f"{name}.{column}"
        for name, table in catalog.curated.items()
        for column in table.carried_from(staged.get(table.entity.name, {}))
        if not _PLAIN_NAME.fullmatch(column)
    ]


def _type(type_: ColumnType) -> str:
    return _TYPES.get(type_.kind, str(type_))


def _literal(text: str) -> str:
    """A semicolon is spelled in octal, so that a client can split the script at each one."""
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace(";", "\\073") + "'"
