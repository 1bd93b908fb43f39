"""A database template never puts tenants with different ids in one database unasked."""

import pytest

from kds_cdc.catalog.tenants import Tenant
from kds_cdc_tests.commands import kds, kds_json

BY_COMPANY = "of_{company_id}"
CLASHES = {
    "dot and dash": (BY_COMPANY, ("a", "acme-1"), ("b", "acme.1")),
    "dash and underscore": (BY_COMPANY, ("a", "acme-1"), ("b", "acme_1")),
    "letter case": (BY_COMPANY, ("a", "acme"), ("b", "Acme")),
    "store ids": ("tenant_{tenant_id}", ("s-1", "acme"), ("s.1", "acme")),
    "joined by an underscore": ("{company_id}_{tenant_id}", ("c", "a_b"), ("b_c", "a")),
    "joined by nothing": ("{company_id}{tenant_id}", ("12", "acme"), ("2", "acme1")),
}


@pytest.fixture
def use(home, monkeypatch):
    return lambda template: monkeypatch.setenv("KDS_CDC_DATABASE_TEMPLATE", template)


@pytest.fixture
def sheet(tmp_path):
    def sheet(*rows):
        (tmp_path / "tenants.csv").write_text("\n".join(["store_guid,company_id,database", *map(",".join, rows)]))
        return tmp_path / "tenants.csv"

    return sheet


def databases():
    return {one["tenant_id"]: one["database"] for one in kds_json("tenants", "list")}


def refusal(*command, naming):
    said = kds("tenants", *command, status=1).stderr
    assert all(f"store {store} of company {company}" in said for store, company in naming), said
    assert "--database" in said
    return said


@pytest.mark.parametrize("name", CLASHES)
def test_the_second_id_is_refused_until_its_database_is_named(use, sheet, name):
    template, first, second = CLASHES[name]
    use(template)
    assert "line 3" in refusal("import", sheet(first, second), naming=[first, second])
    assert databases() == {}

    kds("tenants", "add", *first)
    for command in (("import", sheet(second)), ("add", *second), ("add", *second, "--dry-run")):
        refusal(*command, naming=[first, second])
    assert list(databases()) == [first[0]]
    kds("tenants", "add", *second, "--database", "apart")
    assert databases()[second[0]] == "apart"


@pytest.mark.parametrize(
    ("template", "rows"),
    [
        (BY_COMPANY, [("a", "acme-1"), ("b", "acme-1")]),
        ("of_acme_1", [("s-1", "acme-1"), ("s.1", "acme.1")]),
        (BY_COMPANY, [("a", "acme-1"), ("b", "acme.1", "of_acme_1")]),
        (BY_COMPANY, [("b", "acme.1", "of_acme_1"), ("a", "acme-1")]),
    ],
)
def test_tenants_may_share_on_purpose_and_their_export_imports_again(use, sheet, tmp_path, monkeypatch, template, rows):
    use(template)
    kds("tenants", "import", sheet(*rows))
    assert kds_json("tenants", "import", sheet(*rows))["already_registered"] == 2
    exported = tmp_path / "exported.csv"
    exported.write_text(kds("tenants", "export").stdout)
    monkeypatch.setenv("KDS_CDC_HOME", str(tmp_path / "elsewhere"))
    kds("tenants", "import", exported)
    assert databases() == {row[0]: "of_acme_1" for row in rows}


def test_a_company_that_already_shares_its_database_can_add_stores(use, backends):
    use(BY_COMPANY)
    companies = {"a": "acme-1", "b": "acme.1", "guest": "other"}
    backends.state.tenants.register(Tenant(store, company, "of_acme_1") for store, company in companies.items())
    kds("tenants", "add", "c", "acme.1")
    assert databases()["c"] == "of_acme_1"
    refusal("add", "d", "acme_1", naming=[("d", "acme_1"), ("a", "acme-1")])


def test_a_move_does_not_follow_its_company_into_anothers_database(use, sheet):
    use(BY_COMPANY)
    kds("tenants", "import", sheet(("a", "acme-1"), ("b", "north")))
    refusal("move", "b", "--company", "acme.1", naming=[("a", "acme-1"), ("b", "acme.1")])
    assert databases()["b"] == "of_north"
    for allowed in (
        ("b", "--company", "acme-1"),
        ("b", "--company", "acme.1", "--database", "of_acme_1"),
        ("a", "--company", "acme.1"),
    ):
        assert kds_json("tenants", "move", *allowed, "--dry-run")["new"]["database"] == "of_acme_1"


def test_the_destination_of_an_unfinished_move_is_taken(use, backends):
    use(BY_COMPANY)
    old = Tenant("a", "north", "of_north")
    backends.state.tenants.register([old])
    backends.state.tenants.start_move([old], Tenant("a", "acme-1", "of_acme_1"))
    refusal("add", "b", "acme.1", naming=[("a", "acme-1"), ("b", "acme.1")])
    assert kds_json("tenants", "move", "a", "--company", "acme-1", "--dry-run")["new"]["database"] == "of_acme_1"
