from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kds_cdc.cli.output import json_option, load_backends, progress
from kds_cdc.cli.pipeline import report, run_counted

if TYPE_CHECKING:
    from kds_cdc.backends import Backends


@click.command()
@click.argument(
    "files", nargs=-1, required=True, type=click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
)
@json_option
def ingest(files: Sequence[Path], as_json: bool) -> None:
    """Land files of messages, and take them through to the export.

    A file holds Debezium messages as NDJSON, a JSON array or the output of `aws sqs receive-message`, and may be
    gzipped. `-` is standard input. Ingesting a file twice is harmless.

    Exits 1 if a tenant fails. Waiting and quarantined messages are reported, and are not a failure.
    """
    ingest_files(load_backends(), files, as_json=as_json)


def ingest_files(backends: Backends, files: Sequence[Path], *, as_json: bool = False) -> None:
    from kds_cdc.scheduling.ingest import ingest, writing

    size = sum(file.stat().st_size for file in files) if all(file.is_file() for file in files) else None
    with writing(backends, files) as written, progress("Ingesting", size, in_bytes=True) as advance:
        rows, failures = run_counted(backends, "ingest", lambda observer: ingest(backends, written, observer, advance))
    report(backends, rows, failures, as_json=as_json)
