"""What `reconcile` and `baseline` share: the folder of extracts, and how its files are written."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from kds_cdc.catalog.batches import parse_time
from kds_cdc.cli.output import combined

_options = combined(
    click.argument("folder", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path)),
    click.option("--taken-at", type=parse_time, metavar="TIME", help="When the extracts were begun. UTC by default."),
    click.option("--null", metavar="TEXT", help="How CSV spells NULL, if the file does not show it."),
    click.option("--escapes/--no-escapes", default=None, help="Whether backslashes in CSV are MySQL's escapes."),
    click.option("--encoding", metavar="NAME", help="For text that is not Unicode, like cp1252."),
    click.option("--date-order", type=click.Choice(["dmy", "mdy"]), help="For dates like 06/12/2026."),
)


def extract_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets `folder`, `taken_at` and `form`."""

    @wraps(command)
    def with_form(
        null: str | None, escapes: bool | None, encoding: str | None, date_order: str | None, **others: Any
    ) -> None:
        from kds_cdc.operations.proof.formats.form import CsvForm

        command(form=CsvForm(null, escapes, encoding, date_order), **others)

    return _options(with_form)
