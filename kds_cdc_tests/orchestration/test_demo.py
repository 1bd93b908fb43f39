"""`kds-cdc demo`, on the capture that ships with the package."""

import json

from kds_cdc_tests.commands import kds
from kds_cdc_tests.orchestration.support import EVENTS, ROOT, SHEET


def test_the_demo_finds_lakeshores_grill_whatever_was_there_or_is_configured(home, tmp_path, monkeypatch):
    production = tmp_path / "production"

    def configured(*args):
        monkeypatch.setenv("KDS_CDC_HOME", str(home))
        for name in ("KDS_CDC_LAKE_URL", "kds_cdc_landing_url", "KDS_CDC_WAREHOUSE_URL", "DAGSTER_HOME"):
            monkeypatch.setenv(name, str(production))
        return kds(*args).stdout

    # What the earlier release's demo left.
    monkeypatch.setenv("KDS_CDC_HOME", str(home / "demo"))
    kds("tenants", "import", SHEET)
    kds("ingest", EVENTS)
    (home / "demo" / "capture-ingested").touch()
    (home / "kds-cdc.toml").write_text(f'state_url = "sqlite:///{production}/state.sqlite"')

    for output in (configured("demo"), configured("--demo", "demo")):
        assert "Messages: 22,329 landed, 22,329 promoted." in output
        assert "Needs attention: Lakeshore: Grill is slow at dinner" in output
        assert len(output.splitlines()) < 10
    assert not production.exists()
    assert sorted(path.name for path in home.iterdir()) == ["demo", "demo-earlier-1", "kds-cdc.toml"]

    written = json.loads(configured("--demo", "report", "-o", tmp_path / "report.html", "--json"))
    assert (written["stores"], written["orders"], written["health"]) == (5, 1_329, "ok")
    assert len(written["attention"]) == 1
    alone = json.loads(configured("--demo", "report", "--tenant", "Lakeshore", "-o", tmp_path / "one.html", "--json"))
    assert alone["attention"][0].startswith("Lakeshore: Grill is slow at dinner")
    configured("--demo", "reconcile", ROOT / "fixtures" / "demo_truth")
