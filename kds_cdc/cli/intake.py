"""`kds-cdc intake`."""

import logging
import signal
import threading
from collections.abc import Sequence
from pathlib import Path

import click

from kds_cdc.cli.output import json_option, load_backends, print_json, printable, progress, say


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def _url_or_folder(text: str) -> str:
    """A queue's name or a mistyped path would otherwise become a new folder, and pass for an empty queue."""
    if "://" not in text and not (text and Path(text).expanduser().is_dir()):
        raise ValueError("give the queue's whole URL, which starts with https://, or a folder that exists")
    return text


@click.command()
@click.option("--until-empty", is_flag=True, help="Stop when the queue is empty.")
@click.option(
    "--queue",
    "queue_url",
    type=_url_or_folder,
    metavar="URL",
    help="Drain this queue, such as a dead-letter queue. A folder is emptied like the inbox.",
)
@json_option
def intake(until_empty: bool, queue_url: str | None, as_json: bool) -> None:
    """Drain the queue into landing.

    Runs until Ctrl-C or SIGTERM, and then lands and acknowledges what it holds. Several may run at once. The sensors,
    or `kds-cdc run`, take the messages on from landing.
    """
    stop = threading.Event()

    def on_signal(number: int, frame: object) -> None:
        stop.set()
        signal.signal(number, signal.SIG_DFL)  # a second signal kills the process, which loses no message either

    previous = {number: signal.signal(number, on_signal) for number in (signal.SIGINT, signal.SIGTERM)}
    warnings = logging.StreamHandler()
    warnings.setFormatter(_Printable("%(asctime)s %(message)s"))
    logging.basicConfig(handlers=[warnings])

    from kds_cdc.catalog.batches import Batch
    from kds_cdc.layers.landing_raw.intake import drain
    from kds_cdc.orchestration.lineage import reporting_landing

    try:
        backends = load_backends()
        queue = backends.open_queue(queue_url) if queue_url else backends.queue
        with reporting_landing(backends.settings), progress("Landing messages") as advance:

            def observe(batches: Sequence[Batch]) -> None:
                advance(sum(batch.rows for batch in batches))

            drained = drain(backends, observe, queue=queue, until_empty=until_empty, stop=stop)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)

    if as_json:
        print_json(drained)
        return
    say(f"Landed {drained.messages:,} messages from {queue.url} in {drained.objects:,} objects.")
    if drained.unacknowledged:
        say(f"{drained.unacknowledged:,} could not be acknowledged in time, and will be counted as duplicates.")
