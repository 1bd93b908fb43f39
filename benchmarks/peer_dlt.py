"""The peer to beat: dlt merges Arrow tables into a warehouse, appends them to a history, and exports them by tenant.

Usage: peer_dlt.py EVENTS FOLDER [POSTGRES_URL]. Without the URL, the warehouse is DuckDB. It keeps no raw zone,
durable routing or lineage, builds no curated tables, and needs the events in order. It prints the seconds
that each batch took.
"""

import base64
import os
import sys
import time
from collections import defaultdict
from decimal import Decimal
from itertools import islice
from pathlib import Path

os.environ |= {"RUNTIME__DLTHUB_TELEMETRY": "false", "RUNTIME__LOG_LEVEL": "ERROR"}

import dlt
import orjson
import pyarrow as pa

BATCH = int(os.getenv("PEER_BATCH", "250000"))
LINKS = {"orders": "store_guid", "customers": "store_guid", "items": "order_guid", "item_bumps": "item_guid"}
PRICES = {"orders": "total", "items": "unit_price"}


def batches(path):
    stores = {}
    with path.open("rb") as file:
        while True:
            rows = defaultdict(list)
            for message in map(orjson.loads, islice(file, BATCH)):
                change = message.get("payload", message)
                source = change["source"]
                if link := LINKS.get(table := source["table"]):
                    row = change["after"] or change["before"]
                    stores[row["guid"]] = row["tenant_id"] = row[link] if link == "store_guid" else stores[row[link]]
                    row["version"] = int(source["file"].rpartition(".")[2]) << 32 | source["pos"]
                    row["deleted"] = change["op"] == "d"
                    if price := row.get(PRICES.get(table)):
                        row[PRICES[table]] = Decimal(int.from_bytes(base64.b64decode(price), signed=True)).scaleb(-2)
                    rows[table].append(row)
            if not rows:
                return
            yield rows


def resources(table, rows):
    price = {PRICES[table]: {"data_type": "decimal", "precision": 18, "scale": 2}} if table in PRICES else {}
    hints = price | {"version": {"dedup_sort": "desc"}}
    data = [pa.Table.from_pylist(rows)]
    yield dlt.resource(data, name=table, write_disposition="merge", primary_key="guid", columns=hints)
    if table != "customers":
        yield dlt.resource(data, name=f"history_{table}", write_disposition="append", columns=price)


def export_from_duckdb(pipeline, table, folder):
    rows = f"SELECT * FROM staging.{table} ORDER BY tenant_id"
    with pipeline.sql_client() as client:
        client.execute_sql(f"COPY ({rows}) TO '{folder}' (FORMAT parquet, PARTITION_BY tenant_id, OVERWRITE)")


def export_from_postgres(url, table, folder):
    import adbc_driver_postgresql.dbapi
    import pyarrow.dataset

    with adbc_driver_postgresql.dbapi.connect(url) as connection, connection.cursor() as cursor:
        cursor.execute(f"SELECT * FROM staging.{table} ORDER BY tenant_id")
        pyarrow.dataset.write_dataset(
            cursor.fetch_arrow_table(),
            folder,
            format="parquet",
            partitioning=["tenant_id"],
            partitioning_flavor="hive",
            existing_data_behavior="delete_matching",
            max_partitions=10_000,
        )


def main(events, folder, url=None):
    """On PostgreSQL, dlt loads Parquet through ADBC."""
    destination = dlt.destinations.postgres(url) if url else dlt.destinations.duckdb(str(folder / "warehouse.duckdb"))
    pipeline = dlt.pipeline("peer", str(folder / "dlt"), destination=destination, dataset_name="staging")
    started = time.perf_counter()
    for batch in batches(events):
        pipeline.run(
            [one for table, rows in batch.items() for one in resources(table, rows)], loader_file_format="parquet"
        )
        for table in batch:
            if url:
                export_from_postgres(url, table, folder / table)
            else:
                export_from_duckdb(pipeline, table, folder / table)
        batch.clear()
        print(time.perf_counter() - started)
        started = time.perf_counter()


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:3]), *sys.argv[3:])
