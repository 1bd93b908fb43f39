from typing import TYPE_CHECKING

import click

from kds_cdc.cli.output import json_option, load_backends
from kds_cdc.cli.pipeline import report, run_counted

if TYPE_CHECKING:
    from kds_cdc.backends import Backends
    from kds_cdc.catalog.batches import Failures


@click.command()
@json_option
def run(as_json: bool) -> None:
    """Process everything that is pending, whatever its age.

    It retries failed tenants at once, and waits for those that another run is working on. It does not read the
    queue: `kds-cdc intake` does. Exits 1 if a tenant fails.
    """
    backends = load_backends()
    report(backends, *run_sweep(backends, "run"), as_json=as_json)


def run_sweep(backends: Backends, name: str) -> tuple[dict[str, int], Failures]:
    from kds_cdc.scheduling.sweep import sweep

    return run_counted(backends, name, lambda observer: sweep(backends, observer), label="Rows written")
