import os
from pathlib import Path

import click

from kds_cdc.cli.ingest import ingest_files
from kds_cdc.cli.output import print_table, say
from kds_cdc.cli.run import run_pending

CAPTURE = Path(__file__).parents[1] / "demo_capture"

_SUMMARY = """
SELECT company_id, tenant_id, count(*) AS orders, count(ticket_seconds) AS finished,
       CAST(median(ticket_seconds) AS INTEGER) AS median_ticket_seconds
FROM curated.kitchen_orders WHERE NOT is_deleted GROUP BY 1, 2 ORDER BY 1, 2
"""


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
    """Run a recorded service at four restaurants through every layer.

    It works in `demo/` inside the home folder, on embedded back ends, whatever else is configured. Afterwards,
    `kds-cdc --demo COMMAND` runs any command on that data. Delete the folder to start again.
    """
    from kds_cdc.backends import Backends
    from kds_cdc.operations.report import page as report
    from kds_cdc.operations.tenants.registration import register
    from kds_cdc.operations.tenants.tenant_sheet import read_tenant_sheet
    from kds_cdc.settings import Settings

    if not context.find_root().params["in_demo"]:
        enter_demo()
    settings = Settings.model_validate({"home": os.environ["KDS_CDC_HOME"]})  # not even from a settings file
    backends = Backends(settings)
    register(backends.state, read_tenant_sheet(CAPTURE / "tenants.csv", settings.database_template))
    ingested = settings.home / "capture-ingested"
    if ingested.exists():
        say("The recorded service is already loaded.")
        run_pending(backends)
    else:
        say("Loading a service at four restaurants, recorded from MySQL through Debezium.")
        ingest_files(backends, [CAPTURE / "events.ndjson.gz"])
        ingested.touch()
    say()
    with backends.warehouse.read(settings.database_template) as session:
        result = session.query(_SUMMARY)
        print_table(result.columns, result.rows, "curated.kitchen_orders, by restaurant")
    say()
    say(f"The Parquet export is in {backends.lake.url('curated/')}")
    say("Look around:")
    say('  kds-cdc --demo query "SELECT * FROM curated.kitchen_orders LIMIT 5"')
    say("  kds-cdc --demo dev      # assets, partitions and lineage, in the Dagster UI")
    say(f"Open the report in a browser: {report.write(backends, settings.home / 'report.html').path.as_uri()}")
