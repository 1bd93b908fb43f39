import csv
import io
from datetime import timedelta
from decimal import Decimal
from fnmatch import fnmatchcase

import polars as pl
import pytest

from kds_cdc.errors import InputError
from kds_cdc.operations.common import warehouse_rows
from kds_cdc.operations.proof import spool
from kds_cdc.operations.proof.formats.form import CsvForm
from kds_cdc.operations.proof.reconcile import reconcile
from kds_cdc_tests.captures import feed, load
from kds_cdc_tests.commands import kds, kds_json
from kds_cdc_tests.proof.support import SERVICE, TRUTH, after_the_capture, histories, next_event, write_extracts

ORDERS = list(SERVICE.truth("orders").values())


def as_csv(rows, null="", heading=str, spell=str, **dialect):
    text = io.StringIO()
    cells = ([null if value is None else spell(value) for value in row.values()] for row in rows)
    csv.writer(text, **dialect).writerows([map(heading, rows[0]), *cells])
    return text.getvalue()


def as_mysql(rows, delimiter, null, escapes, quote=""):
    def cell(value):
        return null if value is None else quote + str(value).translate(str.maketrans(escapes)) + quote

    return "".join(delimiter.join(map(cell, row)) + "\n" for row in [rows[0], *(row.values() for row in rows)])


def excel(date_format):
    def localized(row):
        year, month, day = map(int, row["business_date"].split("-"))
        total = row["total"] and f"{Decimal(row['total']).normalize():f}".replace(".", ",")
        return row | {"business_date": date_format.format(d=day, m=month, y=year), "total": total}

    return "Orders, as of Friday\r\n\r\n" + as_csv(list(map(localized, ORDERS)), delimiter=";") + ";;;\r\n"


BATCH = as_mysql(ORDERS, "\t", "NULL", {"\\": "\\\\", "\t": "\\t", "\n": "\\n"})
SAVED = {
    "plain": (as_csv(ORDERS).encode(), CsvForm()),
    "workbench": (as_csv(ORDERS, "NULL", str.upper).encode("utf-8-sig"), CsvForm()),
    "all quoted": (as_csv(ORDERS, "\\N", quoting=csv.QUOTE_ALL).encode("utf-16"), CsvForm()),
    "batch": (BATCH.encode(), CsvForm(escapes=True)),
    "outfile": (as_mysql(ORDERS, ",", "\\N", {"\\": "\\\\", '"': '\\"'}, '"').encode(), CsvForm(escapes=True)),
    "german excel": (excel("{d}.{m}.{y}").encode("utf-8-sig"), CsvForm()),
    "us dates": (excel("{m}/{d}/{y}").encode(), CsvForm(date_order="mdy")),
}
UNCLEAR = {
    "--escapes": BATCH.encode(),
    "--date-order": excel("{m}/{d}/{y}").encode(),
    "--encoding": as_csv(ORDERS).encode("cp1252", "replace"),
    "decimal or thousands": as_csv([ORDERS[0] | {"total": "1,234"}], delimiter=";").encode(),
    "spreadsheet has rounded": as_csv([ORDERS[0] | {"create_time": "1.78E+09"}]).encode(),
    "no heading": as_csv(ORDERS).partition("\n")[2].encode(),
    "cells under": as_csv(ORDERS).encode()[:-60],
    "one key and different values": as_csv([ORDERS[0], ORDERS[0] | {"done": 9}]).encode(),
    "padding": b"guid, phone\na, b\n",
    "--null": b"guid,phone,user_info\na,NULL,x\nb,y,\n",
}


def test_the_source_has_no_drift_and_each_seeded_fault_is_named(service, tmp_path, monkeypatch):
    monkeypatch.setattr(spool, "BUCKET_ROWS", 150)
    assert kds("reconcile", TRUTH).stdout.endswith("No drift.\n")

    monkeypatch.setattr(warehouse_rows, "PAGE_ROWS", 30)
    changes = [{"total": "1000000000.001"}, {"business_date": "2026-06-11"}, {"server_name": "Secret"}, {"done": None}]
    rows = [row | change for row, change in zip(ORDERS, changes, strict=False)]
    rows += [ORDERS[4] | {"guid": "NEW"}, *ORDERS[5:]]
    folder = write_extracts(tmp_path / "source", orders=rows)
    found = kds_json("reconcile", folder, status=1)
    orders = found["tables"]["orders"]
    assert found["not_compared"] == ["customers", "items", "item_bumps", "devices"]
    assert orders["missing"] == {"count": 1, "named": [{"guid": "new"}]}
    assert orders["extra"]["named"] == [{"guid": ORDERS[4]["guid"], "tenant_id": ORDERS[4]["store_guid"]}]
    assert {row["guid"]: row["columns"] for row in orders["differing"]["named"]} == {
        row["guid"]: list(change) for row, change in zip(ORDERS, changes, strict=False)
    }
    assert orders["equal"] == len(ORDERS) - 5
    assert "Secret" not in str(found) + kds("reconcile", folder, status=1).output
    assert "server_name: source 'Secret'" in kds("reconcile", folder, "--values", status=1).stdout


def test_drift_is_only_what_the_stream_cannot_tell(any_backends):
    """On Redshift this capture also has a value that is cut."""
    edges = load(any_backends, "edges")
    found = set()
    for name, table in reconcile(any_backends, edges.folder / "truth").tables.items():
        found |= {f"{name}/{row['guid']}/-" for row in table.missing.named + table.extra.named}
        found |= {f"{name}/{row['guid']}/{column}" for row in table.differing.named for column in row["columns"]}
    assert len(found) == 5
    assert all(any(fnmatchcase(place, pattern) for pattern in edges.exempt) for place in found)


def test_csv_reads_the_same_however_it_was_saved(service, tmp_path):
    for name, (data, form) in SAVED.items():
        (tmp_path / "Orders.CSV").write_bytes(data)
        found = reconcile(service, tmp_path, form)
        assert (name, found.drift, found.tables["orders"].equal) == (name, False, len(ORDERS))


def test_an_unclear_file_is_refused_with_its_cause_and_no_contents(service, tmp_path):
    for cause, data in UNCLEAR.items():
        (tmp_path / "orders.csv").write_bytes(data)
        with pytest.raises(InputError, match=cause) as refusal:
            reconcile(service, tmp_path)
        assert "202-555" not in str(refusal.value)
    (tmp_path / "orders.ndjson").touch()
    assert "Keep one" in kds("reconcile", tmp_path, status=2).stderr


def test_parquet_is_read_by_its_own_types(service, tmp_path):
    def table(name):
        return pl.read_ndjson(TRUTH / f"{name}.ndjson", infer_schema_length=None)

    instant = pl.col("bumped_at").str.to_datetime(time_zone="UTC").dt.convert_time_zone("Asia/Kolkata")
    table("item_bumps").with_columns(instant, pl.col("status").cast(pl.Float64)).write_parquet(
        tmp_path / "item_bumps.parquet"
    )
    typed = {"total": pl.Decimal(12, 4), "is_deleted": pl.Boolean}
    table("orders").cast(typed).with_columns(pl.col("business_date").str.to_date()).write_parquet(
        tmp_path / "orders.parquet"
    )
    found = reconcile(service, tmp_path)
    assert (found.drift, found.tables["orders"].equal, found.tables["item_bumps"].equal) == (False, 176, 258)


def test_later_changes_and_other_stores_can_be_left_out(service, tmp_path):
    order = ORDERS[0]
    last = histories("orders")[order["guid"]][-1]
    feed(service, [next_event(last, done=7), next_event(last, op="c", guid="later")])
    folder = write_extracts(
        tmp_path / "source", orders=[row for row in ORDERS if row["store_guid"] == order["store_guid"]]
    )
    own = [order["store_guid"]]

    assert reconcile(service, folder).tables["orders"].tenants_not_in_extract == 3
    table = reconcile(service, folder, tenants=own, taken_at=after_the_capture() + timedelta(hours=2)).tables["orders"]
    assert (table.extra.count, table.differing.count) == (1, 1)
    table = reconcile(service, folder, tenants=own, taken_at=after_the_capture()).tables["orders"]
    assert (table.has_drift, table.changed_since) == (False, 2)
