import hashlib
import os
import shutil
from itertools import count
from pathlib import Path

import click

from kds_cdc.cli.output import progress, say
from kds_cdc.cli.pipeline import report, run_counted
from kds_cdc.cli.run import run_sweep

CAPTURE = Path(__file__).parents[1] / "demo_capture"
_EVENTS = CAPTURE / "events.ndjson.gz"


def enter_demo() -> None:
    """Point this process and its children at `demo/` in the home folder, and away from every configured back end."""
    from kds_cdc.settings import DEFAULT_HOME

    home = Path(os.environ.get("KDS_CDC_HOME") or DEFAULT_HOME).expanduser().resolve() / "demo"
    # Settings are read in any letter case.
    for name in [name for name in os.environ if name.upper().startswith(("KDS_CDC_", "DAGSTER_HOME"))]:
        del os.environ[name]
    os.environ["KDS_CDC_HOME"] = str(home)


@click.command()
@click.pass_context
def demo(context: click.Context) -> None:
    """Run a recorded week at five restaurants through every layer.

    It works in `demo/` inside the home folder, on embedded back ends, whatever else is configured. Afterwards,
    `kds-cdc --demo COMMAND` runs any command on that data. Delete the folder to start again.
    """
    from kds_cdc.backends import Backends
    from kds_cdc.operations.report import page
    from kds_cdc.operations.tenants.registration import register
    from kds_cdc.operations.tenants.tenant_sheet import read_tenant_sheet
    from kds_cdc.scheduling.ingest import ingest, writing
    from kds_cdc.settings import Settings

    if not context.find_root().params["in_demo"]:
        enter_demo()
    home = Path(os.environ["KDS_CDC_HOME"])
    _prepare(home)
    # Not even a setting in the demo's own file may send invented orders to a real back end.
    embedded = {name: None for name in Settings.model_fields if name.endswith("_url")}
    backends = Backends(Settings.load().model_copy(update={**embedded, "home": home}))
    ingested = home / "capture-ingested"
    if ingested.exists():
        say("The recorded week is already loaded.")
        _, failures = run_sweep(backends, "run")
    else:
        say("Loading a week at five restaurants, recorded from MySQL through Debezium.")
        register(backends.state, read_tenant_sheet(CAPTURE / "tenants.csv", backends.settings.database_template))
        size = _EVENTS.stat().st_size
        with writing(backends, [_EVENTS]) as landed, progress("Ingesting", size, in_bytes=True) as advance:
            _, failures = run_counted(backends, "ingest", lambda observer: ingest(backends, landed, observer, advance))
        ingested.touch()
    if failures:
        report(backends, {}, failures)
    outcomes = ", ".join(f"{n:,} {name}" for name, n in backends.state.outcomes().items() if n)
    say(f"Messages: {outcomes}. The Parquet export is in {backends.lake.url('curated/')}")
    written = page.write(backends, home / "report.html")
    if written.attention:
        say(f"Needs attention: {written.attention[0]}")
    say(f"Open the report: {written.path.as_uri()}")
    say('Query the data:  kds-cdc --demo query "SELECT * FROM curated.performance_by_day"')
    say("See the assets:  kds-cdc --demo dev")


def _prepare(home: Path) -> None:
    """Give the capture a folder of its own, with its declarations. Another release's demo is set aside."""
    from kds_cdc.settings import SETTINGS_FILE

    stamp = home / f"capture-{hashlib.sha256(_EVENTS.read_bytes()).hexdigest()[:16]}"
    if stamp.exists():
        return
    if home.is_dir() and any(home.iterdir()):
        aside = next(path for n in count(1) if not (path := home.with_name(f"demo-earlier-{n}")).exists())
        home.rename(aside)
        say(f"The demo folder held other data. It is now {aside}, which you can delete.")
    home.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(CAPTURE / SETTINGS_FILE, home / SETTINGS_FILE)
    stamp.touch()
