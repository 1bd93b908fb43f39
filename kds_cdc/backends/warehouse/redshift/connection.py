"""One connection through redshift-connector, whose failures become our errors."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import redshift_connector
from redshift_connector.config import ClientProtocolVersion
from redshift_connector.core import Connection as Driver
from redshift_connector.error import Error
from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from kds_cdc.backends.warehouse import Result
from kds_cdc.backends.warehouse.redshift.address import Address
from kds_cdc.backends.warehouse.redshift.login import Login
from kds_cdc.errors import DeniedError, KdsError, ObjectsDeniedError, StatementError, UnavailableError

_CONNECT_SECONDS = 60
"""An idle Serverless workgroup takes a while to answer."""
_SILENCE_SECONDS = 30
"""How long after the statement timeout we still wait for the server to report it."""
_KEEPALIVE_SECONDS = 60
"""A NAT gateway drops a connection that is silent for 350 s, as one is during a long COPY."""

NO_SUCH_DATABASE = "3D000"
_NO_SUCH_TABLE = "42P01"
_NO_PRIVILEGE = "42501"
_CLOSED_DATABASE = "55000"
_OUTAGE_STATES = ("08", "28", "40", "53", "55P03", "57", "58")
"""Connection, login, conflict, resources, lock, timeout or shutdown, system: no tenant causes these."""
_ABOUT_THE_SQL = ("0A", "25", "2B", "3D", "3F", "42")
"""States whose message speaks of the statement, and never of a row."""
_TRANSIENT = "Redshift is busy or full, or another transaction conflicted with ours"
_NO_ACCESS = "Redshift cannot reach the lake. Check that its IAM role is attached and may read and write the bucket"
_OUTAGE_TEXTS = {
    "serializable isolation violation": _TRANSIENT,
    "conflict with concurrent transaction": _TRANSIENT,
    "vacuum is running": "Redshift runs one VACUUM at a time, and another has not finished",
    "disk full": _TRANSIENT,
    "out of memory": _TRANSIENT,
    "s3serviceexception": _NO_ACCESS,
    "s3curlexception": _NO_ACCESS,
    "not authorized": _NO_ACCESS,
    "default iam role": _NO_ACCESS,
}
"""Redshift reports all of these as XX000, an internal error."""
_CONCURRENT_DROP = re.compile(r"relation with oid \d+|dropped by a concurrent transaction")
"""Reading the catalog fails if any other session drops a table meanwhile, even a temporary one."""
_DENIED_PREFIX = re.compile(r"access ?denied|forbidden|status 403|not authorized to perform: s3:")
"""How COPY and UNLOAD pass on S3's refusal, which may be of one tenant's prefix alone."""


class RefusedError(StatementError):
    def __init__(self, text: str, state: str) -> None:
        super().__init__(text)
        self.state = state
        """The SQLSTATE."""


class _ConcurrentDropError(UnavailableError):
    """The statement was refused, so outside a transaction it can simply be sent again."""


class Connection:
    def __init__(self, address: Address, login: Login, database: str) -> None:
        self._place = f"{address.host}:{address.port}/{database}"
        self.last_failed = False
        """Whether the last statement failed. In a transaction, COMMIT would then succeed having committed nothing."""
        credentials = login.credentials()
        try:
            with self._translated():
                self._driver = redshift_connector.connect(
                    host=address.host,
                    port=address.port,
                    database=database,
                    user=credentials.user,
                    password=credentials.password,
                    ssl=address.sslmode != "disable",
                    # Unless the mode is passed, the driver only logs a certificate for another host.
                    sslmode="verify-ca" if address.sslmode == "verify-ca" else "verify-full",
                    timeout=_CONNECT_SECONDS,
                    tcp_keepalive_idle=_KEEPALIVE_SECONDS,
                    # Our statements rarely repeat, and a kept plan outlives the temporary table that it names.
                    max_prepared_statements=0,
                    # The default, binary protocol rounds decimals to 28 digits and shifts dates before 1612.
                    client_protocol_version=ClientProtocolVersion.EXTENDED_RESULT_METADATA.value,
                    application_name="kds-cdc",
                )
        except UnavailableError:
            login.forget()
            raise
        self._driver.autocommit = True
        # The driver has one timeout for connecting and for every later read, and no public way to change it.
        self._driver._usock.settimeout(address.statement_timeout + _SILENCE_SECONDS)
        try:
            self.run(f"SET statement_timeout TO {round(address.statement_timeout * 1000)}")
        except BaseException:
            self.close()
            raise

    def run(self, sql: str) -> Result:
        if "\0" in sql:
            raise StatementError("Redshift accepts no NUL character in a statement.")
        return self._run_once(sql) if self._driver.in_transaction else self._run_with_retries(sql)

    @retry(
        retry=retry_if_exception_type(_ConcurrentDropError),
        stop=stop_after_attempt(4),
        wait=wait_random_exponential(0.05),
        reraise=True,
    )
    def _run_with_retries(self, sql: str) -> Result:
        return self._run_once(sql)

    def _run_once(self, sql: str) -> Result:
        with self._translated():
            cursor = self._driver.cursor()
            self.last_failed = True
            cursor.execute(sql)
            self.last_failed = False
            columns = [column[0] for column in cursor.description or ()]
            return Result(columns, map(tuple, cursor.fetchall() if columns else ()))

    def close(self) -> None:
        """The server rolls back whatever is open."""
        with suppress(Error, OSError):
            self._driver.close()

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:  # A reply that is cut short surfaces as struct.error, KeyError and more.
            if not hasattr(self, "_driver"):
                _close_unfinished(error)
            if error.args and isinstance(error.args[0], dict):
                raise _server_error(error.args[0], is_connected=hasattr(self, "_driver")) from None
            if hasattr(self, "_driver"):
                self.close()  # Half a reply may be unread, so nothing more can be sent.
            if not isinstance(error, Exception):
                raise
            cause = error.args[-1] if isinstance(error, Error) else error
            reason = str(cause).split(". ")[0] if isinstance(cause, OSError | str) else type(cause).__name__
            raise UnavailableError(
                f"No answer from Redshift at {self._place} ({reason}). Check the URL and the network path;"
                " unfinished work runs again."
            ) from None


def _close_unfinished(error: BaseException) -> None:
    """When a login fails, the driver leaves its socket open, and only the traceback leads to it."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if isinstance(driver := frame.f_locals.get("self"), Driver):
            for name in ("_sock", "_usock"):
                with suppress(AttributeError, OSError):
                    getattr(driver, name).close()


def _server_error(fields: dict[str, str], *, is_connected: bool) -> KdsError:
    state, message = fields.get("C", ""), fields.get("M", "")
    text = f"{_without_values(state, message)} (SQLSTATE {state})"
    if state == _NO_PRIVILEGE or (state == _CLOSED_DATABASE and not is_connected):
        return DeniedError(f"Redshift denies access: {text}.")
    if state.startswith(_OUTAGE_STATES) or not (is_connected or state == NO_SUCH_DATABASE):
        return UnavailableError(f"Redshift is unavailable: {text}.")
    # Text that quotes a value could hold any words at all, and would pass a tenant's fault off as an outage.
    whole = re.split(r"\bvalue\b", f"{message} {fields.get('D', '')}".lower())[0]
    if state in ("XX000", _NO_SUCH_TABLE) and _CONCURRENT_DROP.search(whole):
        return _ConcurrentDropError(f"{_TRANSIENT}: {text}.")
    if state == "XX000":
        if _DENIED_PREFIX.search(whole):
            return ObjectsDeniedError(f"{_NO_ACCESS}: {text}.")
        if advice := next((advice for sign, advice in _OUTAGE_TEXTS.items() if sign in whole), None):
            return UnavailableError(f"{advice}: {text}.")
    return RefusedError(f"Redshift refused a statement: {text}.", state)


def _without_values(state: str, message: str) -> str:
    """The message without a row's value, which follows a quote, colon, comma or bracket, or is a bare number."""
    if state.startswith(_ABOUT_THE_SQL + _OUTAGE_STATES):
        return re.sub(r"'.*'", "'...'", message, flags=re.DOTALL)
    return re.split(r"""["':,(\n]|\s-?\d""", message)[0].strip()
