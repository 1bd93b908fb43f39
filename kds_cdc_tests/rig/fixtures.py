"""The rig's fixtures. Each server starts on first use, and serves the whole session.

With KDS_CDC_TEST_AWS=1, buckets and queues are made in a real account, and databases on the servers at
KDS_CDC_TEST_STATE_URL and KDS_CDC_TEST_WAREHOUSE_URL.
"""

import os
import re
import secrets
from contextlib import closing

import boto3
import pytest

from kds_cdc.backends import Backends
from kds_cdc.backends.warehouse import quote
from kds_cdc.backends.warehouse.redshift import Redshift
from kds_cdc.backends.warehouse.redshift.connection import Connection
from kds_cdc.backends.warehouse.redshift.login import Login
from kds_cdc.settings import Settings
from kds_cdc_tests.rig import postgres
from kds_cdc_tests.rig.aws import *  # noqa: F403
from kds_cdc_tests.rig.aws import REAL_ACCOUNT
from kds_cdc_tests.rig.redshift import redshift_server

_POSTGRES_SAMPLE = re.compile(r"warehouse/test_contract|test_a_sweep_recovers_from_a_failure_at_any_write")
_EMBEDDED_BY_DEFAULT = re.compile(
    r"proof/test_(baseline|declared_\w+|report)\.py|source/test_(fuzz)\.py"
    r"|test_arrival_order_duplicates|operating/test_(quarantine|trace|status|tables|ageing|housekeeping)\.py"
    r"|test_it_replays_from_each_layer|test_it_is_rebuilt_from_landing|orchestration/test_restoring\.py"
    r"|test_declared_types_make_a_schemaless|source/test_(source_databases|bad_messages|routing)\.py"
)
"""Their logic is the same on any back end, and they are slow on the stand-ins."""


def _require_postgres():
    if not postgres.find_programs():
        (pytest.fail if os.getenv("CI") == "true" else pytest.skip)(postgres.HOW_TO_GET)


@pytest.fixture(scope="session")
def postgres_url():
    if REAL_ACCOUNT and (url := os.getenv("KDS_CDC_TEST_STATE_URL")):
        yield url
    else:
        _require_postgres()
        with postgres.postgres_server() as server:
            yield server.url()


@pytest.fixture
def state_url(postgres_url):
    """An empty PostgreSQL database."""
    with postgres.fresh_database(postgres_url) as url:
        yield url


@pytest.fixture(scope="session")
def _redshift_server(aws_endpoint):
    if REAL_ACCOUNT:
        pytest.skip("This test steers the local stand-in for Redshift.")
    _require_postgres()
    with redshift_server(boto3.Session().client("s3", endpoint_url=aws_endpoint)) as rig:
        yield rig


@pytest.fixture
def redshift_rig(_redshift_server):
    """The stand-in for Redshift, empty: its `statements`, and the hooks through which a test makes it fail."""
    yield _redshift_server
    _redshift_server.reset()


@pytest.fixture
def warehouse_url(request, monkeypatch):
    """An empty Redshift. A real one is shared, so there the test's databases get a name of their own."""
    if not REAL_ACCOUNT:
        yield request.getfixturevalue("redshift_rig").url()
        return
    url, prefix = os.environ["KDS_CDC_TEST_WAREHOUSE_URL"], f"kds_test_{secrets.token_hex(4)}"
    monkeypatch.setenv("KDS_CDC_DATABASE_TEMPLATE", prefix)
    yield url
    warehouse = Redshift(url)
    with closing(Connection(warehouse.address, Login(warehouse.address), warehouse.address.database)) as connection:
        for name in warehouse.databases():
            if name.startswith(prefix):
                connection.run(f"DROP DATABASE {name}")


@pytest.fixture
def production(home, make_bucket, state_url, warehouse_url, monkeypatch):
    """An empty installation on S3, PostgreSQL and Redshift, which child processes inherit. The queue is the inbox."""
    monkeypatch.setenv("KDS_CDC_LANDING_URL", make_bucket())
    monkeypatch.setenv("KDS_CDC_LAKE_URL", make_bucket())
    monkeypatch.setenv("KDS_CDC_STATE_URL", state_url)
    monkeypatch.setenv("KDS_CDC_WAREHOUSE_URL", warehouse_url)
    return Backends(Settings.load())


@pytest.fixture(scope="session")
def _warehouse_server():
    _require_postgres()
    with postgres.postgres_server() as server:
        yield server


@pytest.fixture
def warehouse_server(_warehouse_server):
    """An empty PostgreSQL server with the login `kds`, which has only the rights that the docs ask for."""
    admin = _warehouse_server.url()
    postgres.run_sql(admin, "CREATE ROLE kds LOGIN CREATEDB IN ROLE pg_signal_backend")
    yield _warehouse_server
    for (name,) in postgres.run_sql(admin, "SELECT datname FROM pg_database WHERE datname !~ '^(template|postgres$)'"):
        postgres.run_sql(admin, f"DROP DATABASE {quote(name)} WITH (FORCE)")
    for (name,) in postgres.run_sql(admin, "SELECT rolname FROM pg_roles WHERE rolname !~ '^(pg_|postgres$)'"):
        postgres.run_sql(admin, f"DROP ROLE {quote(name)}")


@pytest.fixture
def on_postgres(home, warehouse_server, monkeypatch):
    """An empty installation whose warehouse is PostgreSQL, which child processes inherit. The rest is embedded."""
    monkeypatch.setenv("KDS_CDC_WAREHOUSE_URL", warehouse_server.url(user="kds") + "?reader_grace_seconds=0.2")
    return Backends(Settings.load())


_FIXTURES = {"embedded": "backends", "production": "production", "postgres": "on_postgres"}


@pytest.fixture
def any_backends(request):
    return request.getfixturevalue(_FIXTURES[request.param])


def pytest_generate_tests(metafunc):
    """With KDS_CDC_TEST_ALL_BACKENDS=1, each test on `any_backends` runs on all three sets."""
    if "any_backends" in metafunc.fixturenames:
        name, chosen = metafunc.definition.nodeid, list(_FIXTURES)
        if not (os.getenv("KDS_CDC_TEST_ALL_BACKENDS") or _POSTGRES_SAMPLE.search(name)):
            chosen = chosen[: 1 if _EMBEDDED_BY_DEFAULT.search(name) else 2]
        metafunc.parametrize("any_backends", chosen, indirect=True)
