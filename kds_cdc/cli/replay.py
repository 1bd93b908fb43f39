import re
from collections.abc import Sequence
from datetime import datetime

import click

from kds_cdc.catalog.batches import LAYERS, Window, parse_time
from kds_cdc.cli.output import dry_run_option, json_option, load_backends, print_json, say
from kds_cdc.cli.pipeline import report, run_counted

SOURCES = ("landing", "tenant_raw", "normalized_load", "staging", "curated")


def _position(text: str) -> str:
    if not re.fullmatch(r"[^:]+\.[0-9]{1,9}:[0-9]{1,18}", text):
        raise ValueError("write a binlog file and position, like mysql-bin.000003:1547")
    return text


@click.command()
@click.option("--from", "source", required=True, type=click.Choice(SOURCES), help="The layer to keep and read.")
@click.option("--tenant", "names", multiple=True, metavar="GUID_OR_NAME", help="Only this tenant. May be repeated.")
@click.option("--since", type=parse_time, metavar="TIME", help="Only what landed from this time on. UTC by default.")
@click.option("--until", type=parse_time, metavar="TIME", help="Only what landed up to this time.")
@click.option("--first", type=_position, metavar="FILE:POS", help="Only changes from this binlog position on.")
@click.option("--last", type=_position, metavar="FILE:POS", help="Only changes up to this binlog position.")
@dry_run_option
@json_option
def replay(
    source: str,
    names: Sequence[str],
    since: datetime | None,
    until: datetime | None,
    first: str | None,
    last: str | None,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Rebuild every layer below one layer.

    Use it after a fix or a changed column setting, or to restore lower layers that were lost. It is safe to repeat,
    and to run beside live data. Exits 1 if a tenant fails.

    \b
    Examples:
      kds-cdc replay --from landing
      kds-cdc replay --from tenant_raw --tenant STORE_GUID --since 2026-05-01
    """
    from kds_cdc.scheduling import replay as stage

    if since and until and since > until:
        raise click.UsageError("--since must be earlier than --until.")
    backends = load_backends()
    layer = LAYERS[SOURCES.index(source)]
    tenants = backends.state.tenants.known(names) if names else None
    window = Window(since, until, first, last) if since or until or first or last else None
    if dry_run:
        plan = stage.plan(backends, layer, tenants, window)
        if as_json:
            print_json(plan)
        else:
            for name, value in plan.items():
                if isinstance(value, dict):
                    value = [f"{key} ({why})" for key, why in value.items()]
                text = (", ".join(value) or "none") if isinstance(value, list) else value
                say(f"{name.replace('_', ' ')}: {text}")
            say("Nothing was changed.")
        return
    rows, failures = run_counted(
        backends,
        "replay",
        lambda observer: stage.replay(backends, layer, observer, tenants=tenants, window=window),
        below=layer,
        label="Rows rebuilt",
    )
    report(backends, rows, failures, as_json=as_json)
