"""What commands share: their back ends, common options, and output that is safe for a terminal.

Results go to standard output; progress and warnings go to standard error.
"""

import dataclasses
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, time
from decimal import Decimal
from functools import reduce
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from kds_cdc.backends import Backends

Decorator = Callable[[Callable[..., None]], Callable[..., None]]

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
dry_run_option = click.option("--dry-run", is_flag=True, help="Show what would be done, and change nothing.")

_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
"""Control characters, marks that reorder a line, and lone surrogates."""

_NO_WRAP = 100_000


def reason_option(about: str = "Why, for the audit record.", *, required: bool = False) -> Decorator:
    return click.option("--reason", type=_unicode, metavar="TEXT", required=required, help=about)


def _unicode(text: str) -> str:
    """Python keeps an argument's undecodable bytes as lone surrogates, which no record can store."""
    if re.search("[\ud800-\udfff]", text):
        raise ValueError("it is not UTF-8 text")
    return text


def combined(*options: Decorator) -> Decorator:
    """Several of click's options as one decorator. `--help` lists them in this order."""
    return lambda command: reduce(lambda decorated, option: option(decorated), reversed(options), command)


def load_backends() -> Backends:
    from kds_cdc.backends import Backends
    from kds_cdc.settings import Settings

    return Backends(Settings.load())


def printable(text: str) -> str:
    """One line that cannot steer the terminal."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def say(line: str = "") -> None:
    click.echo(printable(line))


def warn(line: str) -> None:
    click.secho(printable(line), err=True, fg="yellow")


def plain(value: Any) -> Any:
    """A value that JSON lacks, as one that it has: times as ISO text, decimals as text, bytes as hex."""
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, set | frozenset):
        return sorted(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    return str(value)


def print_json(value: Any) -> None:
    click.echo(json.dumps(value, indent=2, default=plain))


def print_table(columns: Sequence[str], rows: Iterable[Sequence[Any]], title: str | None = None) -> None:
    if title:
        click.secho(printable(title), bold=True)
    click.echo(table_text(columns, rows), nl=False)


def table_text(columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    """Numbers align right, and None is blank. No cell is cut or wrapped, so that ids can be copied."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    rows = list(rows)
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, column in enumerate(columns):
        numeric = any(type(row[index]) in (int, float, Decimal) for row in rows)
        table.add_column(Text(printable(column)), justify="right" if numeric else "left")
    for row in rows:
        table.add_row(*(Text("" if value is None else printable(str(value))) for value in row))
    console = Console(width=_NO_WRAP)
    with console.capture() as captured:
        console.print(table, crop=False)
    return captured.get()


@contextmanager
def progress(description: str, total: int | None = None, *, in_bytes: bool = False) -> Iterator[Callable[[int], None]]:
    """Show a bar on a terminal, and give the function that advances it. Without a total, the bar pulses."""
    from rich import progress as bars
    from rich.console import Console

    console = Console(stderr=True)
    count = bars.MofNCompleteColumn() if total else bars.TextColumn("{task.completed:,}")
    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.DownloadColumn() if in_bytes else count,
        bars.TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as display:
        task = display.add_task(printable(description), total=total)
        yield lambda amount: display.advance(task, amount)
