import io
import secrets

import pyarrow as pa
import pyarrow.parquet as pq

from kds_cdc.backends.warehouse import Table
from kds_cdc.catalog.column_types import IDENTIFIER, TEXT

NOTES = Table("curated.notes", {"tenant_id": IDENTIFIER, "note": TEXT}, ("tenant_id",), "tenant_id")


def put_parquet(lake, columns):
    """Write a load file, and return it as `copy` takes it."""
    key, data = f"load/tenant_id=t1/{secrets.token_hex(4)}.parquet", io.BytesIO()
    pq.write_table(pa.table(columns), data)
    lake.put({key: data.getvalue()})
    return {key: data.tell()}


def write_notes(backends):
    """Two notes of tenant `a` and one of `b`. Returns the database."""
    database = backends.settings.database_template
    with backends.warehouse.write(database) as session:
        session.create_table(NOTES)
        session.execute("INSERT INTO curated.notes VALUES ('a', 'one'), ('a', 'two'), ('b', 'secret')")
    return database
