"""MySQL, Debezium with the settings in docs/vendor.md, the queue, and the product under its real daemon.

Opt in with KDS_CDC_TEST_MYSQLD=/path/to/mysqld (version 8.4). It also needs Java 17 and the `live` extra.
"""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest

from kds_cdc.backends import Backends
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.settings import Settings
from kds_cdc_tests.production import kitchen
from kds_cdc_tests.production.daemon import dagster_daemon, is_at_rest, running
from kds_cdc_tests.production.template import DEPLOY
from kds_cdc_tests.rig.postgres import free_port

MYSQLD = os.getenv("KDS_CDC_TEST_MYSQLD")
pytestmark = pytest.mark.skipif(not MYSQLD, reason="Set KDS_CDC_TEST_MYSQLD to run the chain from a real MySQL.")

TENANT_OF = {
    "customers": "SELECT store_guid AS tenant_id, customers.* FROM customers",
    "orders": "SELECT store_guid AS tenant_id, orders.* FROM orders",
    "items": "SELECT o.store_guid AS tenant_id, i.* FROM items i JOIN orders o ON o.guid = i.order_guid",
    "item_bumps": "SELECT o.store_guid AS tenant_id, b.* FROM item_bumps b"
    " JOIN items i ON i.item_bump_guid = b.guid JOIN orders o ON o.guid = i.order_guid",
}


@contextmanager
def mysql(folder, port):
    import pymysql

    base = [MYSQLD, "--no-defaults", f"--datadir={folder}/mysql", *(["--user=root"] if os.geteuid() == 0 else [])]
    subprocess.run([*base, "--initialize-insecure"], check=True, capture_output=True)
    options = ["--bind-address=127.0.0.1", f"--port={port}", "--socket=mysql.sock", "--mysqlx=OFF", "--sync-binlog=0"]
    connection = pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True, defer_connect=True)

    def connects():
        with suppress(pymysql.OperationalError):
            connection.connect()
        return connection.open

    def sql(statement, *values):
        with connection.cursor(pymysql.cursors.DictCursor) as cursor:
            cursor.execute(statement, values or None)
            return cursor.fetchall()

    with running([*base, *options, "--default-time-zone=+00:00"], folder / "mysql.log") as wait_for:
        wait_for(connects)
        yield sql


def connector_properties(folder, port):
    asked = re.findall(
        r"^debezium\.(source|format\.value)\.(\S+?)=(\S+)", (DEPLOY.parent / "docs/vendor.md").read_text(), re.M
    )
    return {("" if kind == "source" else "value.converter.") + name: value for kind, name, value in asked} | {
        "name": "live",
        "topic.prefix": "live",
        "database.hostname": "127.0.0.1",
        "database.port": str(port),
        "database.user": "root",
        "database.password": "",
        "database.server.id": "77",
        "offset.storage": "org.apache.kafka.connect.storage.FileOffsetBackingStore",
        "offset.storage.file.filename": f"{folder}/offsets",
        "schema.history.internal": "io.debezium.storage.file.history.FileSchemaHistory",
        "schema.history.internal.file.filename": f"{folder}/history",
    }


def test_changes_in_mysql_reach_the_warehouse(production, make_queue, postgres_url, tmp_path, monkeypatch):
    monkeypatch.setenv("KDS_CDC_QUEUE_URL", queue := make_queue())
    monkeypatch.setenv("KDS_CDC_BATCH_SECONDS", "2")
    monkeypatch.setenv("OTEL_SDK_DISABLED", "true")
    backends, port = Backends(Settings.load()), free_port()
    database = backends.settings.database_template
    backends.state.tenants.register(Tenant(store, "company", database) for store in kitchen.STORES)
    debezium = [sys.executable, "-m", "kds_cdc_tests.production.debezium", queue]

    def differing(table, source):
        with backends.warehouse.read(database) as session:
            if not source[0].keys() <= session.tables().get(f"staging.kds_{table}", {}).keys():
                return True
            staged = session.rows(f"SELECT {', '.join(source[0])} FROM staging.kds_{table} WHERE NOT _deleted")
        return sorted(staged) != sorted(tuple(row.values()) for row in source)

    with mysql(tmp_path, port) as sql:
        sql("CREATE DATABASE kds CHARACTER SET utf8mb4")
        sql("USE kds")
        for table, columns in kitchen.TABLES.items():
            sql(f"CREATE TABLE {table} ({columns})")
        properties = json.dumps(connector_properties(tmp_path, port))
        with (
            running([*debezium, properties], tmp_path / "debezium.log", cwd=DEPLOY.parent) as wait_for_debezium,
            dagster_daemon(tmp_path / "dagster", postgres_url, monkeypatch) as wait_for,
        ):
            wait_for_debezium(lambda: any("Binlog Dump" in row["Command"] for row in sql("SHOW PROCESSLIST")))
            kitchen.trade(sql)
            source = {table: sql(query) for table, query in TENANT_OF.items()}
            wait_for(lambda: backends.warehouse.exists(database))
            wait_for(lambda: not any(differing(*pair) for pair in source.items()) and is_at_rest(backends))

    outcomes = backends.state.outcomes()
    print(outcomes)
    assert outcomes["waiting"] == outcomes["quarantined"] == 0
    with backends.warehouse.read(database) as session:
        tickets = session.rows(
            "SELECT ticket_seconds, COUNT(*) FROM curated.kitchen_orders WHERE NOT is_deleted GROUP BY 1"
        )
    assert tickets == [(kitchen.TICKET_SECONDS, len(source["orders"]) - 1)]
