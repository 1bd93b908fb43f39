"""The tenant mapping, from a sheet as people save it."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import astuple
from itertools import zip_longest
from pathlib import Path

import charset_normalizer

from kds_cdc.catalog.tenants import Details, TemplateDatabases, Tenant
from kds_cdc.errors import InputError
from kds_cdc.operations.tenants import details
from kds_cdc.operations.tenants.registration import Sheet

MAX_BYTES = 16 << 20
MAX_TITLE_ROWS = 50
MAX_FAULTS_SHOWN = 10

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]
_DELIMITERS = ",;\t|"
_REQUIRED = ("store_guid", "company_id")
_HEADINGS = {
    "storeguid": "store_guid",
    "companyid": "company_id",
    "database": "database",
    "databasename": "database",
    "db": "database",
    "name": "name",
    "storename": "name",
    "region": "region",
    "timezone": "time_zone",
    "daystartsat": "day_starts_at",
}
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)"
# What a spreadsheet makes of an id that it takes for a number or a date.
_MANGLED = re.compile(
    rf"""\d([.,]\d+e[+-]?|e\+)\d+          # scientific notation
    | \d+[.,]0+ | \d{{1,3}}([.,]\d{{3}})+  # formatted as a quantity
    | [1-9]\d{{14}}0+                      # rounded to the 15 digits that Excel keeps
    | \d\d?-{_MONTH}(-\d+)? | {_MONTH}-\d\d | \d\d\.\d\d\.\d{{4}}""",
    re.VERBOSE | re.IGNORECASE,
)
_TEXT_MARK = "'"
"""As in a spreadsheet, a leading apostrophe says that the cell is text."""
_FORMULA = re.compile(r"'*[=+@-]")

Rows = Iterator[tuple[int, list[str]]]


def read_tenant_sheet(path: Path, database_template: str, registered: Iterable[Tenant] = ()) -> Sheet:
    """Every tenant, once. Any fault refuses the whole sheet, since a wrong mapping shows rows to the wrong company."""
    headings, rows = _table(path)
    columns = _columns(headings)
    found: dict[str, tuple[int, Tenant, dict[str, str | None]]] = {}
    faults, databases = [], TemplateDatabases(database_template, registered)
    for line, cells in rows:
        if _columns(cells) == columns:  # sheets that were joined end to end
            continue
        try:
            store_guid, company_id, database = _values(columns, cells)
            tenant = Tenant.checked(store_guid, company_id, database, database_template)
            given = _details(columns, cells)
            if not database:
                databases.claim(tenant)
        except InputError as error:
            faults.append(f"line {line}: {error}")
            continue
        first_line, first, first_given = found.setdefault(tenant.tenant_id, (line, tenant, given))
        if first != tenant:
            faults.append(
                f"lines {first_line} and {line}: store {tenant.tenant_id} has two mappings ({first.company_id} in"
                f" {first.database}, and {tenant.company_id} in {tenant.database}). Keep one"
            )
        elif differing := [name for name in given if given[name] != first_given[name]]:
            faults.append(f"lines {first_line} and {line}: store {tenant.tenant_id} has two values of {differing[0]}")
    if faults:
        more = [f"and {len(faults) - MAX_FAULTS_SHOWN} more"] if len(faults) > MAX_FAULTS_SHOWN else []
        raise InputError("\n  ".join([f"Nothing was imported from {path}:", *faults[:MAX_FAULTS_SHOWN], *more]))
    if not found:
        raise InputError(f"{path} lists no stores below its heading.")
    ignored = [heading.strip() for heading, name in zip(headings, columns, strict=True) if heading.strip() and not name]
    return Sheet({tenant: given for _, tenant, given in found.values()}, ignored)


def write_tenant_sheet(tenants: Iterable[Tenant], described: Mapping[str, Details]) -> str:
    sheet = io.StringIO()
    writer = csv.writer(sheet, lineterminator="\n")
    writer.writerow([*_REQUIRED, "database", *details.FIELDS])
    for tenant in tenants:
        ids = (_TEXT_MARK + one if _MANGLED.fullmatch(one) else one for one in (tenant.tenant_id, tenant.company_id))
        texts = (value or "" for value in astuple(described[tenant.tenant_id]))
        writer.writerow([*ids, tenant.database, *(_TEXT_MARK + one if _FORMULA.match(one) else one for one in texts)])
    return sheet.getvalue()


def _table(path: Path) -> tuple[list[str], Rows]:
    """The heading, and the rows below it. The delimiter is the one under which a row names our columns."""
    text = _text(path)
    for delimiter in _DELIMITERS:
        for title_rows, line in zip(range(MAX_TITLE_ROWS), io.StringIO(text, newline=None), strict=False):
            headings = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True))
            columns = _columns(headings)
            if all(name in columns for name in _REQUIRED):
                if repeated := [name for name in columns if name and columns.count(name) > 1]:
                    raise InputError(f"{path}, line {title_rows + 1}: two columns are headed {repeated[0]}. Keep one.")
                return headings, _rows(path, text, delimiter, title_rows + 1)
    raise InputError(f"{path} has no heading with the columns store_guid and company_id. Add one, and save it as CSV.")


def _text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}") from error
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES >> 20} MiB, which is too large for a tenant sheet.")
    return str(charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1).best() or "")


def _rows(path: Path, text: str, delimiter: str, skipped: int) -> Rows:
    unpadded = re.sub(rf'" +(?=[{delimiter}\r\n]|$)', '"', text)
    lines = io.StringIO(unpadded, newline=None).readlines()[skipped:]
    # In a loose reading, an unclosed quote would silently swallow the stores below it.
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        for cells in reader:
            if any(cleaned := [cell.strip() for cell in cells]):
                yield line, cleaned
            line = skipped + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: {error}. Check the quotation marks.") from None


def _columns(cells: list[str]) -> list[str | None]:
    return [_HEADINGS.get(re.sub(r"[^a-z0-9]", "", cell.lower())) for cell in cells]


def _details(columns: list[str | None], cells: list[str]) -> dict[str, str | None]:
    texts = {name: text for name, text in zip_longest(columns, cells, fillvalue="") if name in details.FIELDS}
    return {
        name: details.parse(name, text.removeprefix(_TEXT_MARK) if _FORMULA.match(text) else text)
        for name, text in texts.items()
    }


def _values(columns: list[str | None], cells: list[str]) -> tuple[str, str, str | None]:
    if any(cells[len(columns) :]):
        raise InputError("there are more cells than headings. Quote any value that holds the delimiter")
    values = dict(zip(columns, cells, strict=False))
    for name in _REQUIRED:
        if not values.get(name):
            raise InputError(f"{name} is empty")
        if _MANGLED.fullmatch(values[name]):
            raise InputError(
                f"{name} {values[name][:80]!r} looks as if a spreadsheet made it a number or date."
                " Format the column as text, and enter the ids again"
            )
    store_guid, company_id = (values[name].removeprefix(_TEXT_MARK) for name in _REQUIRED)
    return store_guid, company_id, values.get("database")
