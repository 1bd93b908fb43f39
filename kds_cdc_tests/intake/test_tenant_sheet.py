from dataclasses import astuple

import pytest

from kds_cdc.catalog.tenants import Tenant
from kds_cdc.errors import InputError
from kds_cdc.operations.tenants.tenant_sheet import read_tenant_sheet
from kds_cdc_tests.commands import kds, kds_json

PLAIN = "store_guid,company_id\ns-1,c1\ns-2,007\n"
TENANTS = [Tenant("s-1", "c1", "kds"), Tenant("s-2", "007", "kds")]
SHEETS = {
    "plain": PLAIN.encode(),
    "excel in europe": PLAIN.replace(",", ";").replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "old mac": PLAIN.replace("\n", "\r").encode(),
    "sep line": b"sep=;\n" + PLAIN.replace(",", ";").encode(),
    "headings as typed": b" Company ID , Store-GUID\nc1,S-1\n007,s-2",
    "padding": 'store_guid , company_id\n s-1\xa0, "c1" \n"s-2" ,\t007\n'.encode(),
    "empty rows and columns": b"\n,,\n,store_guid,company_id\n,s-1,c1\n,,\n \n,s-2,007,,\n\n",
    "title rows": b'"Stores, 5" screens;;\nas of today\n\nstore_guid;company_id\ns-1;c1\ns-2;007\n',
    "extra columns": 'name;store_guid;company_id\n"Café, ""A"";\nB";s-1;c1\n€;s-2;007\n'.encode("cp1252"),
    "joined sheets that agree": (PLAIN + PLAIN.replace("s-1", "S-1")).encode(),
}


@pytest.fixture
def read(tmp_path):
    def read(data, template="kds"):
        (tmp_path / "tenants.csv").write_bytes(data)
        return list(read_tenant_sheet(tmp_path / "tenants.csv", template).tenants)

    return read


@pytest.mark.parametrize("name", SHEETS)
def test_a_sheet_is_read_however_it_was_saved(read, name):
    assert read(SHEETS[name]) == TENANTS


def test_an_empty_database_cell_falls_back_to_the_template(read):
    tenants = read(b"store_guid,company_id,Database\ns-1,c1,own\ns-2,c1,\ns-3,c1\n", "tenant_{tenant_id}")
    assert [tenant.database for tenant in tenants] == ["own", "tenant_s_2", "tenant_s_3"]


@pytest.mark.parametrize("second", [b"S-1,c2,", b"s-1,c1,other"])
def test_two_mappings_for_one_store_are_refused_with_their_lines(read, second):
    with pytest.raises(InputError, match="lines 3 and 7: store s-1"):
        read(b'Stores\nstore_guid,company_id,database,note\ns-1,c1,\n\ns-2,c1,,"two\nlines"\n' + second)


@pytest.mark.parametrize("value", ["1.23457E+11", "1,2E+31", "1.5E12", "12.0", "1.234", "1234567890123450000", "3-Mar"])
def test_an_id_that_a_spreadsheet_changed_is_refused(read, value):
    with pytest.raises(InputError, match=r"line 2: company_id .* as text"):
        read(f"store_guid;company_id\ns-1;{value}\n".encode())


@pytest.mark.parametrize("guid", ["12345678901234567890123456789012", "1e345678901234567890123456789012", "1200"])
def test_an_id_that_only_resembles_a_number_is_kept(read, guid):
    assert read(f"store_guid,company_id\n{guid},c1\n".encode())[0].tenant_id == guid


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (b"", "no heading"),
        (b"PK\x03\x04\x00\xff", "save it as CSV"),
        (b"store_guid,company_id\n", "lists no stores"),
        (b"store_guid,company_id,Company ID\n", "two columns are headed company_id"),
        (b"store_guid,company_id\ns-1,\n../x,c1\n", "(?s)line 2: company_id is empty.*line 3: store_guid"),
        (b"store_guid,company_id\ns-1,1,5\n", "line 2: there are more cells"),
        (b'store_guid,company_id,note\ns-1,c1,"open\ns-2,c1,\n', "line 2: .*quotation marks"),
    ],
)
def test_a_faulty_sheet_is_refused_with_the_reason(read, data, reason):
    with pytest.raises(InputError, match=reason):
        read(data)


def imported(home, text, encoding="utf-8", status=0):
    home.mkdir(exist_ok=True)
    (home / "sheet.csv").write_bytes(text.encode(encoding))
    return kds("tenants", "import", home / "sheet.csv", status=status)


def details_of(backends):
    return {tenant_id: astuple(own) for tenant_id, own in backends.state.tenants.details().items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_details_are_read_as_typed_and_other_columns_are_named(home, backends, encoding):
    sheet = "store_guid;company_id;Name;Region;Time Zone;Day starts at;Phone\n"
    sheet += "s-1;c1;Café  Sud;Öst;europe/paris;4:00 AM;1\n"
    assert "These columns are ignored: Phone." in imported(home, sheet, encoding).stderr
    assert details_of(backends) == {"s-1": ("Café Sud", "Öst", "Europe/Paris", "04:00")}


def test_importing_again_changes_only_the_columns_that_it_has(home, backends):
    imported(home, "store_guid,company_id,name,region,day_starts_at\ns-1,c1,One,East,04:00\ns-2,c1,Two,East,\n")
    result = imported(home, "store_guid,company_id,region,day_starts_at\ns-1,c1,West,\ns-2,c1,East,\n")
    assert "Changed the details of 1." in result.stdout
    assert details_of(backends) == {"s-1": ("One", "West", None, "00:00"), "s-2": ("Two", "East", None, "00:00")}
    imported(home, "store_guid,company_id,name\ns-1,c1,Lost\ns-2,other,Two\n", status=None)
    assert details_of(backends)["s-1"][0] == "One"


def test_the_export_brings_details_back_and_holds_no_formula(home, backends, tmp_path, monkeypatch):
    names = ["=1+1", "'t Hoekje", "'=quoted", 'A, "B"', "店"]
    for n, name in enumerate(names):
        kds("tenants", "add", f"s-{n}", "c1", f"--name={name}", "--time-zone", "UTC", "--day-starts-at", "4pm")
    sheet = kds("tenants", "export").stdout
    assert ",=" not in sheet
    monkeypatch.setenv("KDS_CDC_HOME", str(tmp_path / "other"))
    imported(home, sheet)
    assert [(one["name"], one["day_starts_at"]) for one in kds_json("tenants", "list")] == [(n, "16:00") for n in names]


@pytest.mark.parametrize(
    ("column", "value"),
    [("time_zone", "Eastern"), ("day_starts_at", "25:00"), ("day_starts_at", "0.25"), ("name", "a\x1b[2Jb")],
)
def test_a_wrong_detail_refuses_the_sheet(read, column, value):
    with pytest.raises(InputError, match=f"line 2: {column}"):
        read(f"store_guid,company_id,{column}\ns-1,c1,{value}\n".encode())


def test_a_tenant_can_be_given_by_a_name_that_only_it_has(home, backends):
    imported(home, "store_guid,company_id,name\ns-1,c1,Harbor Street\ns-2,c1,Mall\ns-3,c2,mall\ns-4,c2,S-1\n")
    assert backends.state.tenants.known(["harbor  street", "S-1", "s-4"]) == ["s-1", "s-4"]
    assert kds_json("tenants", "pause", "Harbor Street")["changed"] == ["s-1"]
    with pytest.raises(InputError, match=r"2 tenants are named 'Mall'\. Give an id: s-2, s-3"):
        backends.state.tenants.known(["Mall"])
