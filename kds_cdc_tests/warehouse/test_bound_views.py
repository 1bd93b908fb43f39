"""What users have built on Redshift outlives a migration."""

import pytest
from redshift_connector import ProgrammingError

from kds_cdc.errors import KdsError, StatementError
from kds_cdc_tests.captures import feed, register
from kds_cdc_tests.commands import kds
from kds_cdc_tests.source.binlog import Binlog
from kds_cdc_tests.source.support import STORES
from kds_cdc_tests.truth import execute
from kds_cdc_tests.warehouse.support import PAYMENTS, as_user, restarted, rows, tables, two_orders


def set_views(backends, selects, obsolete=()):
    with backends.warehouse.write("kds") as session, session.transaction():
        session.set_views(selects, obsolete)


def test_the_stand_in_replaces_a_view_only_with_the_same_columns(production):
    execute(production, *(f"CREATE OR REPLACE VIEW curated.v AS SELECT {n} AS a" for n in (1, 2)))
    with pytest.raises(StatementError, match="cannot change number"):
        execute(production, "CREATE OR REPLACE VIEW curated.v AS SELECT 1 AS a, 2 AS b")


def test_our_views_that_read_each_other_change_together(any_backends):
    register(any_backends, STORES)
    for value in (1, "CAST('x' AS VARCHAR(5))"):
        set_views(any_backends, {"history.v": f"SELECT {value} AS a", "curated.w": "SELECT a FROM history.v"})
    assert rows(any_backends, "SELECT a FROM curated.w") == [("x",)]
    set_views(any_backends, {"curated.w": "SELECT 2 AS b"}, ["history.v"])
    assert [name for name in tables(any_backends) if not name.startswith("kds_meta")] == ["curated.w"]


def test_a_view_that_gets_other_columns_keeps_its_grants(production, redshift_rig):
    set_views(production, {"curated.v": "SELECT 1 AS a", "curated.open_to_all": "SELECT 1 AS a"})
    for user in ("ann", "b=o", "cy", "stranger"):
        redshift_rig.add_user(user)
    redshift_rig.admin(
        "CREATE ROLE analysts ROLE cy",
        "GRANT USAGE ON SCHEMA curated TO PUBLIC",
        "GRANT SELECT ON curated.open_to_all TO PUBLIC",
        'GRANT SELECT ON curated.v TO analysts, "b=o"',
        "GRANT SELECT ON curated.v TO ann WITH GRANT OPTION",
        database="kds",
    )
    set_views(production, {"curated.v": "SELECT 2 AS b", "curated.open_to_all": "SELECT 2 AS b"})
    assert [as_user(redshift_rig, user, "SELECT b FROM curated.v") for user in ("ann", "b=o", "cy")] == [[(2,)]] * 3
    assert 'GRANT SELECT ON curated.v TO ROLE "analysts"' in redshift_rig.statements
    assert as_user(redshift_rig, "stranger", "SELECT b FROM curated.open_to_all") == [(2,)]
    with pytest.raises(ProgrammingError, match="permission denied"):
        as_user(redshift_rig, "stranger", "SELECT b FROM curated.v")
    as_user(redshift_rig, "ann", "GRANT SELECT ON curated.v TO stranger")
    assert as_user(redshift_rig, "stranger", "SELECT b FROM curated.v") == [(2,)]


def test_a_users_view_lives_on_until_a_column_that_it_reads_must_change(production, redshift_rig):
    binlog = Binlog()
    register(production, STORES)
    feed(production, two_orders(binlog))
    redshift_rig.add_user("ann")
    redshift_rig.admin(
        "CREATE SCHEMA mine AUTHORIZATION ann",
        "GRANT USAGE ON SCHEMA history TO ann",
        "GRANT SELECT ON history.kds_orders TO ann",
        database="kds",
    )
    as_user(redshift_rig, "ann", "CREATE VIEW mine.totals AS SELECT total FROM history.kds_orders")
    feed(production, [binlog.order("o3", total=30, guests=1)])
    feed(production, [binlog.order("o4", total=40, guests=1.5)])
    assert as_user(redshift_rig, "ann", "SELECT * FROM mine.totals") == [(1,), (10,), (20,), (30,), (40,)]
    assert [name for name in tables(production) if "$" in name] == ["history.kds_orders$1"]

    with pytest.raises(KdsError, match=r"history\.kds_orders\.total has to change .* read by the view mine\.totals"):
        feed(production, [binlog.order("o5", total=0.5)])
    as_user(redshift_rig, "ann", "DROP VIEW mine.totals")
    feed(production, [])
    assert as_user(redshift_rig, "ann", "SELECT MIN(total) FROM history.kds_orders") == [(0.5,)]
    assert [name for name in tables(production) if "$" in name] == []


def test_a_users_view_that_holds_a_table_is_named(production):
    execute(production, "CREATE TABLE staging.t (a INTEGER)", "CREATE VIEW staging.mine AS SELECT a FROM staging.t")
    with production.warehouse.write("kds") as session:
        for change in (lambda: session.drop_table("staging.t"), lambda: session.drop_column("staging.t", "a")):
            with pytest.raises(StatementError, match=r"read by the view staging\.mine"):
                change()


def test_a_companys_readers_get_its_history_and_each_later_table(production, redshift_rig):
    binlog = Binlog()
    register(production, STORES)
    feed(production, two_orders(binlog))
    for user in ("ann", "bo"):
        redshift_rig.add_user(user)
    assert "read kds.history_north: kds_item_bumps, kds_items, kds_orders" in kds("grant", "north", "ann", "bo").stdout
    kds("grant", "north", "bo", "--revoke")

    backends = restarted(tables={"payments": PAYMENTS["payments"] | {"history": True}})
    feed(backends, [binlog.order("o3", total=0.5)])
    assert as_user(redshift_rig, "ann", "SELECT total FROM history_north.kds_orders") == [(0.5,), (1,), (10,)]
    assert as_user(redshift_rig, "ann", "SELECT amount FROM readers_north.payments") == [(6,)]
    assert as_user(redshift_rig, "ann", "SELECT amount FROM history_north.kds_payments") == [(5,), (6,)]
    for user, table in (
        ("ann", "history.kds_payments"),
        ("ann", "kds_meta.versions_payments"),
        ("bo", "history_north.kds_orders"),
        ("bo", "readers_north.payments"),
    ):
        with pytest.raises(ProgrammingError, match="permission denied"):
            as_user(redshift_rig, user, f"SELECT * FROM {table}")

    feed(restarted(ignored_tables=["payments"]), [])
    assert as_user(redshift_rig, "ann", "SELECT 1 FROM pg_views WHERE viewname LIKE '%payments'") == []
