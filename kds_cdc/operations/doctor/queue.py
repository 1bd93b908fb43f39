"""Checks that the queue answers, and that its settings cannot lose or block messages."""

from collections.abc import Iterator

from kds_cdc.backends import Backends
from kds_cdc.backends.queue.sqs import SqsQueue
from kds_cdc.operations.doctor.results import Result, Verdict, judge

_DAY = 86_400
MAX_MESSAGE_BYTES = 1 << 20
"""The most that SQS allows. Older queues were created with a quarter of it."""
MIN_RECEIVES = 100
"""Each interrupted receive counts against a good message, so a low limit dead-letters good messages."""


def check(backends: Backends) -> Iterator[Result]:
    facts = backends.queue.facts()
    yield Result("queue", Verdict.OK, f"{facts.visible} waiting at {backends.queue.url}")
    if facts.retention_seconds is None:
        return
    yield judge(
        "queue type",
        "FIFO" if facts.fifo else "standard",
        bool(facts.fifo),
        Verdict.WARNING,
        "Ask for a FIFO queue. This one works, but more rows will wait for parents that arrive late.",
    )
    yield judge(
        "queue retention",
        f"{facts.retention_seconds / _DAY:.3g} days",
        facts.retention_seconds >= 14 * _DAY,
        Verdict.WARNING if facts.retention_seconds >= 4 * _DAY else Verdict.FAILED,
        f"Ask for MessageRetentionPeriod={14 * _DAY}. An outage that outlasts it loses messages.",
    )
    yield judge(
        "queue redrive",
        f"to {facts.dead_letter_arn} after {facts.max_receives} receives" if facts.max_receives else "none",
        facts.max_receives is None or facts.max_receives >= MIN_RECEIVES,
        Verdict.FAILED,
        f"Ask for maxReceiveCount of {MIN_RECEIVES} or more, or no redrive policy. Bad messages are quarantined here.",
    )
    if isinstance(queue := backends.queue, SqsQueue):
        with queue.reporting():
            answer = queue.client.get_queue_attributes(QueueUrl=queue.url, AttributeNames=["MaximumMessageSize"])
        size = int(answer["Attributes"]["MaximumMessageSize"])
        yield judge(
            "message size",
            f"up to {size / 1024:g} KiB",
            size >= MAX_MESSAGE_BYTES,
            Verdict.WARNING,
            f"Ask for MaximumMessageSize={MAX_MESSAGE_BYTES}. One larger event stops the vendor's connector.",
        )
    if not backends.landing.is_remote:
        detail = "Messages leave SQS for a folder on this machine"
        yield Result("durability", Verdict.WARNING, detail, "Set KDS_CDC_LANDING_URL to an s3:// URL.")
