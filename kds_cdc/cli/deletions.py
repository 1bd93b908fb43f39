"""The report with which `erase` and `tenants remove` end."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import click

from kds_cdc.cli.output import print_json, say, warn

if TYPE_CHECKING:
    from kds_cdc.backends import Backends

_OUT_OF_REACH = (
    "backups and snapshots of the warehouse, and replicas of the buckets",
    "files that you ingested, extracts, and the inbox's rejected/ folder",
    "the queue and its dead-letter queue, and the source itself",
    "copies that readers have made, such as their own tables and reports",
)


def report_deletion(
    backends: Backends,
    summary: str,
    result: Mapping[str, object],
    failures: Mapping[str, str],
    *,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Print the `summary`, or the `result` as JSON. The command fails if any place may still hold the data."""
    if as_json:
        print_json({"dry_run": dry_run, **result, "failed_tenants": failures, "remains": _OUT_OF_REACH})
    elif dry_run:
        say(f"{summary} Nothing was changed.")
    elif not failures:
        say(summary)
        say("Only you can clear:")
        for place in _OUT_OF_REACH:
            say(f"  - {place}")
    if failures:
        labels = backends.state.tenants.labels()
        for tenant_id, error in sorted(failures.items()):
            warn(f"{labels.get(tenant_id, tenant_id)}: {error}")
        raise click.ClickException(
            f"{len(failures):,} place(s) may still hold the values, and all others are done. Fix the cause, and then"
            " use `kds-cdc housekeeping --only erasures`."
        )
