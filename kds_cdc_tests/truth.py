"""Compares staging, curated and the export with a source's final tables. It shares no logic with the product."""

import io
import json
from collections import Counter, defaultdict
from datetime import date, datetime, timedelta
from decimal import Decimal
from fnmatch import fnmatchcase

import pyarrow.parquet as pq

from kds_cdc_tests.captures import Capture
from kds_cdc_tests.captures import capture as named

CURATED = {
    "customers": ("customers", "customer_guid"),
    "orders": ("kitchen_orders", "order_guid"),
    "items": ("kitchen_order_items", "item_guid"),
    "item_bumps": ("kitchen_item_status_events", "bump_guid"),
}


def query(backends, sql):
    """The rows from every tenant database, as dictionaries."""
    rows = []
    for database in sorted({tenant.database for tenant in backends.state.tenants.all().values()}):
        if backends.warehouse.exists(database):
            with backends.warehouse.read(database) as session:
                result = session.query(sql)
                rows += [dict(zip(result.columns, row, strict=True)) for row in result.rows]
    return rows


def execute(backends, *statements):
    with backends.warehouse.write("kds") as session:
        for statement in statements:
            session.execute(statement)


def exported(backends, table):
    """The rows that a reader finds by following the pointers, each with the key of its file."""
    lake = backends.lake
    pointers = lake.get([found.key for found in lake.walk([f"current/entity={table}/"]) if found.key.endswith(".txt")])
    keys = [url.removeprefix(lake.url()) for pointer in pointers for url in pointer.decode().splitlines()]
    files = zip(keys, lake.get(keys), strict=True)
    return [(key, row) for key, data in files for row in pq.ParquetFile(io.BytesIO(data)).read().to_pylist()]


def differences(backends, capture):
    """`capture` is a Capture, or the name or folder of one."""
    if not isinstance(capture, Capture):
        capture = named(capture)
    source = {table: capture.truth(table) for table in CURATED}
    stopwatch = capture.folder / "tickets.ndjson"
    tickets = list(map(json.loads, stopwatch.read_text().splitlines())) if stopwatch.exists() else None
    return compare(backends, source, capture.companies, capture.exempt, tickets)


def compare(backends, source, companies, exempt=(), tickets=None):
    """`source` has each table's rows by guid in lower case. `tickets` says what happened to each order, if known."""
    kitchen = _Kitchen(source, tickets)
    found = [*_outcomes(backends), *(_happened(backends, tickets) if tickets else ())]
    found += _export(backends, "item_status_changes", query(backends, "SELECT * FROM curated.item_status_changes"))
    for table in CURATED:
        curated = query(backends, f"SELECT * FROM curated.{CURATED[table][0]}")
        found += _staging(backends, kitchen, table)
        found += _curated(kitchen, table, curated, companies)
        found += _export(backends, CURATED[table][0], curated)
    return [f"{where}: {what}" for where, what in found if not any(fnmatchcase(where, one) for one in exempt)]


class _Kitchen:
    def __init__(self, source, tickets=None):
        self.source, self.tickets = source, tickets
        self.naming = defaultdict(list)
        for key, item in source["items"].items():
            self.naming[(item.get("item_bump_guid") or "").lower()].append(key)

    def parents(self, table, key):
        """The table above, and the row's parents that exist in it."""
        row = self.source[table][key]
        if table == "items":
            above, keys = "orders", [(row["order_guid"] or "").lower()]
        else:
            above, keys = "items", [row["item_guid"].lower()] if row.get("item_guid") else self.naming[key]
        return above, [one for one in keys if one in self.source[above]]

    def store(self, table, key):
        """None for an orphan."""
        if table in ("orders", "customers"):
            return self.source[table][key]["store_guid"].lower()
        above, keys = self.parents(table, key)
        keys.sort(key=lambda one: not self.is_live(above, one))
        return self.store(above, keys[0]) if keys else None

    def is_live(self, table, key):
        if self.source[table][key].get("is_deleted"):
            return False
        return table in ("orders", "customers") or bool(self.live_parents(table, key))

    def live_parents(self, table, key):
        above, keys = self.parents(table, key)
        return [one for one in keys if self.is_live(above, one)]

    def live(self, table):
        return {key: row for key, row in self.source[table].items() if self.is_live(table, key)}

    def ticket_seconds(self):
        """Local times tell only while the clocks do not change."""
        if self.tickets:
            return {ticket["order_guid"]: ticket["ticket_seconds"] for ticket in self.tickets}
        done = defaultdict(int)
        for key, bump in self.live("item_bumps").items():
            for item in self.live_parents("item_bumps", key) if bump["status"] == 2 else []:
                done[item] = max(done[item], bump["done_local_time"] or 0)
        by_order = defaultdict(list)
        for key, item in self.live("items").items():
            by_order[item["order_guid"].lower()].append(done[key])
        orders = self.source["orders"]
        return {key: max(ends) - orders[key]["create_local_time"] for key, ends in by_order.items() if min(ends)}


def _outcomes(backends):
    counts = backends.state.outcomes()
    if counts.pop("landed") != sum(counts.values()) or counts["pending"] or min(counts.values()) < 0:
        yield "outcomes", f"do not add up: {backends.state.outcomes()}"


def _happened(backends, tickets):
    names = {
        "ticket_seconds": "ticket_seconds",
        "recalls": "recall_count",
        "voided": "is_voided",
        "purged": "is_purged",
    }
    rows = query(backends, "SELECT * FROM curated.kitchen_orders")
    wanted = Counter((one["order_guid"], *(one[name] for name in names)) for one in tickets)
    found = Counter((row["order_guid"], *(row[name] for name in names.values())) for row in rows)
    yield from ((f"kitchen_orders/{row[0]}/-", f"lacks {row}") for row in wanted - found)
    yield from ((f"kitchen_orders/{row[0]}/-", f"should not have {row}") for row in found - wanted)


def _is_same(wanted, found):
    if isinstance(wanted, str) and isinstance(found, Decimal):
        return Decimal(wanted) == found
    if isinstance(wanted, str) and isinstance(found, date):
        return wanted.removesuffix("Z") == found.isoformat()
    if wanted == found or not (isinstance(wanted, str) and isinstance(found, str)):
        return wanted == found
    if wanted.startswith(("[", "{")):  # MySQL and Debezium space JSON differently
        return json.loads(wanted) == json.loads(found)
    return False


def _staging(backends, kitchen, table):
    rows = query(backends, f"SELECT * FROM staging.kds_{table} WHERE NOT _deleted")
    surplus = Counter(row["guid"].lower() for row in rows) - Counter(kitchen.source[table].keys())
    yield from ((f"{table}/{key}/-", "is staged once too often") for key in surplus)
    staged = {row["guid"].lower(): {name.lower(): value for name, value in row.items()} for row in rows}
    for key, wanted in kitchen.source[table].items():
        if key not in staged:
            yield f"{table}/{key}/-", "is not staged"
            continue
        if kitchen.store(table, key) not in (None, staged[key]["tenant_id"]):
            yield f"{table}/{key}/tenant_id", "is staged for another tenant"
        cut = (staged[key]["_cut_columns"] or "").split(",")
        for column, value in wanted.items():
            found = staged[key].get(column.lower())
            if not (value.startswith(found) if column in cut else _is_same(value, found)):
                yield f"{table}/{key}/{column}", f"is {found!r:.50}, not {value!r:.50}"


def _curated(kitchen, table, rows, companies):
    name, key_column = CURATED[table]
    tickets = kitchen.ticket_seconds() if table == "orders" else {}
    wanted = Counter()
    for key, row in kitchen.live(table).items():
        store = kitchen.store(table, key)
        details = [(tickets.get(key),)] if table == "orders" else [()]
        if table == "item_bumps":
            passed = {status for status, time in ((1, "prepared_local_time"), (2, "done_local_time")) if row.get(time)}
            details = [
                (item, status) for item in kitchen.live_parents(table, key) for status in passed | {row["status"]}
            ]
        wanted.update((key, store, companies.get(store), *detail) for detail in details)
    extra = {"orders": ["ticket_seconds"], "item_bumps": ["item_guid", "status"]}.get(table, [])
    columns = [key_column, "tenant_id", "company_id", *extra]
    found = Counter(tuple(row[column] for column in columns) for row in rows if not row["is_deleted"])
    yield from ((f"{name}/{row[0]}/-", f"lacks {row}") for row in wanted - found)
    yield from ((f"{name}/{row[0]}/-", f"should not have {row}") for row in found - wanted)


def _export(backends, name, curated):
    columns = list(curated[0]) if curated else []
    files = exported(backends, name)
    if Counter(tuple(row[one] for one in columns) for _, row in files) != Counter(
        tuple(row.values()) for row in curated
    ):
        yield f"export/{name}", f"has {len(files)} rows that differ from the {len(curated)} curated ones"
    details = backends.state.tenants.details()
    for key, row in files:
        hours, minutes = map(int, details[row["tenant_id"]].day_starts_at.split(":"))
        local, day_start = row["created_at_local"], timedelta(hours=hours, minutes=minutes)
        created = local - day_start if local else row["created_at"] or datetime(1970, 1, 1)
        folder = f"curated/company_id={row['company_id']}/tenant_id={row['tenant_id']}/entity={name}/dt={created:%F}/"
        if not key.startswith(folder):
            yield f"export/{name}", f"{key} holds a row of {folder}"
    on_disk = {found.key for found in backends.lake.walk(["curated/"]) if f"/entity={name}/" in found.key}
    if not backends.lake.is_remote and on_disk != {key for key, _ in files}:
        yield f"export/{name}", f"has files that no pointer names: {sorted(on_disk - {key for key, _ in files})[:2]}"
