import json
from contextlib import closing

import pytest
import redshift_connector

from kds_cdc.backends.warehouse import Table
from kds_cdc.catalog.column_types import IDENTIFIER
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.support.company_views import company_schema
from kds_cdc_tests.commands import kds

COLUMNS = dict.fromkeys(("tenant_id", "company_id", "phone"), IDENTIFIER)


def grant(*arguments):
    return kds("grant", *arguments, status=None)


@pytest.fixture
def as_reader(production, redshift_rig):
    """Two companies share a database. Gives a function that runs SQL as the user `ann`, with a client of her own."""
    production.state.tenants.register([Tenant("t1", "acme-1", "kds"), Tenant("t2", "acme_1", "kds")])
    with production.warehouse.write("kds") as session:
        for name in ("curated.customers", "staging.kds_customers"):
            session.create_table(Table(name, COLUMNS))
            session.execute(f"INSERT INTO {name} VALUES ('t2', 'acme_1', 'private'), ('t1', 'acme-1', '555')")
    redshift_rig.add_user("ann")

    def run(sql):
        login = ("ann", "kds", redshift_rig.passwords["ann"], redshift_rig.port, "127.0.0.1")
        with closing(redshift_connector.connect(*login, ssl=False)) as connection:
            return list(connection.cursor().execute(sql).fetchall())

    return run


def test_a_reader_gets_its_companys_rows_and_nothing_else(as_reader, redshift_rig):
    redshift_rig.add_user("bo")
    for company, user in (("acme-1", "ann"), ("acme_1", "bo"), ("acme-1", "ann")):
        assert grant(company, user).exit_code == 0
    assert as_reader("SELECT * FROM readers_acme_1.customers") == [["t1", "acme-1", "555"]]
    assert as_reader("SELECT phone FROM readers_acme_1.customers WHERE CAST(phone AS INTEGER) > 0") == [["555"]]
    for sql in (
        "SELECT * FROM curated.customers",
        "SELECT * FROM staging.kds_customers",
        f"SELECT * FROM {company_schema('acme_1')}.customers",
        "CREATE TABLE readers_acme_1.mine (n INTEGER)",
    ):
        with pytest.raises(redshift_connector.ProgrammingError, match="permission denied"):
            as_reader(sql)

    assert grant("acme-1", "ann", "--revoke").exit_code == 0
    with pytest.raises(redshift_connector.ProgrammingError, match="permission denied"):
        as_reader("SELECT * FROM readers_acme_1.customers")


def test_a_dry_run_shows_the_statements_and_changes_nothing(as_reader):
    [plan] = json.loads(grant("acme-1", "ann", "--dry-run", "--json").stdout)["databases"]
    assert (plan["database"], plan["schema"], plan["views"]) == ("kds", "readers_acme_1", ["customers"])
    assert "WITH NO SCHEMA BINDING;" in grant("acme-1", "ann", "--dry-run").stdout
    assert as_reader("SELECT 1 FROM pg_namespace WHERE nspname = 'readers_acme_1'") == []


def test_a_grant_that_could_not_hold_is_refused(as_reader, redshift_rig):
    assert "No tenant belongs" in grant("acme-2", "ann").stderr
    assert "has no user" in grant("acme-1", 'ann" TO PUBLIC --').stderr
    redshift_rig.admin("GRANT SELECT ON staging.kds_customers TO PUBLIC", database="kds")
    assert "already read every company's rows in staging.kds_customers" in grant("acme-1", "ann").stderr


def test_the_embedded_warehouse_has_nobody_to_grant_to(home):
    assert "has no users" in grant("acme-1", "ann").stderr


def test_companies_whose_ids_look_alike_get_different_schemas():
    ids = ["a-b", "a_b", "a.b", "A-b", "a--b", "x" * 64, "x" * 63]
    schemas = set(map(company_schema, ids))
    assert len(schemas) == len(ids)
    assert max(map(len, schemas)) <= 63
