from contextlib import closing

import redshift_connector

from kds_cdc.backends import Backends
from kds_cdc.settings import Settings
from kds_cdc_tests.truth import query

PAYMENTS = {"payments": {"key": ["id"], "parent": "orders", "parent_column": "order_guid"}}
DAY = 86_400
CREATED = 1_781_280_000


def restarted(**settings):
    """The same installation, as a worker with other settings sees it."""
    return Backends(Settings(**settings))


def rows(backends, sql):
    return sorted((tuple(row.values()) for row in query(backends, sql)), key=repr)


def tables(backends):
    with backends.warehouse.read("kds") as session:
        return session.tables()


def two_orders(binlog):
    """Of two stores and days, each with a payment. The first has two versions."""
    return [
        binlog.order("o1", "a", total=1, create_local_time=CREATED),
        binlog.order("o1", "a", total=10, create_local_time=CREATED),
        binlog.order("o2", "b", total=20, create_local_time=CREATED + DAY),
        binlog.send("payments", {"id": 1, "order_guid": "o1", "amount": 5, "paid": CREATED + 2 * DAY}),
        binlog.send("payments", {"id": 1, "order_guid": "o1", "amount": 6, "paid": CREATED + 2 * DAY}),
        binlog.send("payments", {"id": 2, "order_guid": "o2", "amount": 7, "paid": CREATED + 3 * DAY}),
    ]


def as_user(redshift_rig, user, sql):
    """Run one statement with a client of the user's own."""
    login = (user, "kds", redshift_rig.passwords[user], redshift_rig.port, "127.0.0.1")
    with closing(redshift_connector.connect(*login, ssl=False)) as connection:
        connection.autocommit = True
        cursor = connection.cursor().execute(sql)
        return sorted(map(tuple, cursor.fetchall())) if cursor.description else None
