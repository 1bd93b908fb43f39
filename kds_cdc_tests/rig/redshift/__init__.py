"""A stand-in for Redshift: the real driver talks to a shim, which runs on PostgreSQL only what Redshift would accept.

It does not model Redshift's planner, Parquet reader or timing, or its blindness to trailing blanks.
"""

import socketserver
import threading
from contextlib import contextmanager

from kds_cdc_tests.rig.postgres import postgres_server, run_sql
from kds_cdc_tests.rig.redshift import views
from kds_cdc_tests.rig.redshift.shim import Shim

USER, PASSWORD = "kds", "rig-password"
_SETTINGS = {
    "default_transaction_isolation": "repeatable read",  # PostgreSQL's name for snapshot isolation
    "standard_conforming_strings": "off",
    "escape_string_warning": "off",
    "backslash_quote": "on",
    "enable_nestloop": "off",  # New tables have no statistics, and Redshift joins by hash.
    "work_mem": "64MB",
    "temp_buffers": "64MB",
}
_NO_BOOLEAN_TO_TEXT = (
    """CREATE FUNCTION pg_catalog.no_cast(boolean) RETURNS text LANGUAGE plpgsql AS
       $$ BEGIN RAISE 'cannot cast type boolean to character varying' USING ERRCODE = '42846'; END $$""",
    """UPDATE pg_cast SET castfunc = 'pg_catalog.no_cast'::regproc
       WHERE castsource = 'boolean'::regtype AND casttarget IN ('text'::regtype, 'varchar'::regtype)""",
)


class RedshiftRig:
    def __init__(self, postgres, s3, port):
        self.postgres, self.s3, self.port = postgres, s3, port
        self.backend_address = ("127.0.0.1", postgres.port)
        run_sql(postgres.url("template1"), *_NO_BOOLEAN_TO_TEXT, *views.SETUP)
        run_sql(postgres.url(), f"CREATE USER {USER} CREATEDB", "CREATE DATABASE dev")
        run_sql(postgres.url("dev"), "DROP DATABASE postgres")
        self.reset()

    def reset(self):
        """Drop every database and user that a test made, and undo its settings."""
        self.statements = []
        """Each statement that a client has run, as it sent it."""
        self.before = self.after = lambda sql: None
        """Called around each statement. Raise `Refusal` to fail it, or `ConnectionError` to cut the connection."""
        self.passwords = {USER: PASSWORD}
        self.login_refusal = None
        """The text and SQLSTATE with which every login fails."""
        self.tls = None
        """A server's `ssl.SSLContext`."""
        self.database_quota = 60
        self.keys = {}
        for name in self.databases() - {"dev"}:
            self.admin(f'DROP DATABASE "{name}" WITH (FORCE)')
        for (name,) in self.admin(f"SELECT rolname FROM pg_roles WHERE rolname !~ '^(pg_|postgres$|{USER}$)'"):
            self.admin(f'DROP OWNED BY "{name}"', f'DROP ROLE "{name}"')

    def url(self, user=USER):
        return f"redshift://{user}:{self.passwords[user]}@127.0.0.1:{self.port}/dev?sslmode=disable"

    def admin(self, *statements, database="dev"):
        """Run PostgreSQL statements as its superuser, around the shim."""
        return run_sql(self.postgres.url(database), *statements)

    def databases(self):
        rows = self.admin("SELECT datname FROM pg_database WHERE NOT datistemplate")
        return {name for (name,) in rows}

    def add_user(self, name):
        self.admin(f'CREATE USER "{name}"')
        self.passwords[name] = PASSWORD


@contextmanager
def redshift_server(s3):
    """`s3` is the boto3 client through which COPY and UNLOAD reach the lake."""
    # With no encoding, VARCHAR(n) counts bytes, as on Redshift.
    with (
        postgres_server("SQL_ASCII", **_SETTINGS) as postgres,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Shim) as server,
    ):
        server.daemon_threads = True
        server.socket.listen(128)
        server.rig = RedshiftRig(postgres, s3, server.server_address[1])
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.rig
        finally:
            server.shutdown()
