"""An SQS queue, FIFO or standard, in any account and region."""

import json
import re
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from botocore.exceptions import ClientError

from kds_cdc.backends import aws
from kds_cdc.backends.queue import Delivery, Queue, QueueFacts
from kds_cdc.backends.queue.sqs_messages import unpack
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.errors import InputError, UnavailableError

if TYPE_CHECKING:
    from mypy_boto3_sqs.type_defs import MessageTypeDef

_NO_QUEUE = ("QueueDoesNotExist", "AWS.SimpleQueueService.NonExistentQueue")
MESSAGES_PER_CALL = 10
VISIBILITY_SECONDS = 30
"""How long a killed worker blocks its groups. Sent with each receive: we cannot configure another account's queue."""
HOLD_SECONDS = 300
"""How long a worker that hangs blocks its groups. It outlasts a failover of RDS, which takes one or two minutes."""

_REGION = re.compile(r"(?:^|\.)([a-z]{2,}(?:-[a-z]+)+-\d+)\.(?:\w+\.)?(?:amazonaws\.|api\.aws)")


class SqsQueue(Queue):
    receivers = 16

    def __init__(self, url: str) -> None:
        self.url = url
        self.fifo = url.endswith(".fifo")
        # boto3 sends to its own region's endpoint, whichever host the queue URL names.
        region = _REGION.search(urlsplit(url).hostname or "")
        self.client = aws.sqs_client(region[1] if region else None)
        self._unanswered: deque[str] = deque()

    def receive(self, wait_seconds: int) -> Delivery | None:
        # Repeating an attempt id recovers a lost answer, whose messages would otherwise block their groups.
        try:
            attempt_id = self._unanswered.pop()
        except IndexError:
            attempt_id = uuid.uuid4().hex
        attempt: dict[str, Any] = {"ReceiveRequestAttemptId": attempt_id} if self.fifo else {}
        try:
            with self.reporting():
                answer = self.client.receive_message(
                    QueueUrl=self.url,
                    MaxNumberOfMessages=MESSAGES_PER_CALL,
                    WaitTimeSeconds=wait_seconds,
                    VisibilityTimeout=VISIBILITY_SECONDS,
                    MessageSystemAttributeNames=["All"],
                    MessageAttributeNames=["All"],
                    **attempt,
                )
        except UnavailableError:
            self._unanswered.append(attempt_id)
            raise
        return _ReceivedMessages(self, answer["Messages"]) if answer.get("Messages") else None

    def is_empty(self) -> bool:
        facts = self.facts()
        return not facts.visible and not facts.in_flight

    def facts(self) -> QueueFacts:
        with self.reporting():
            attributes = self.client.get_queue_attributes(QueueUrl=self.url, AttributeNames=["All"])["Attributes"]
        redrive = json.loads(attributes.get("RedrivePolicy") or "{}")
        return QueueFacts(
            visible=int(attributes["ApproximateNumberOfMessages"]),
            in_flight=int(attributes["ApproximateNumberOfMessagesNotVisible"]),
            fifo=attributes.get("FifoQueue") == "true",
            retention_seconds=int(attributes["MessageRetentionPeriod"]),
            dead_letter_arn=redrive.get("deadLetterTargetArn"),
            max_receives=int(redrive["maxReceiveCount"]) if "maxReceiveCount" in redrive else None,
        )

    @contextmanager
    def reporting(self) -> Iterator[None]:
        with aws.reporting(self.url):
            try:
                yield
            except ClientError as error:
                if aws.error_code(error) not in _NO_QUEUE:
                    raise
                raise InputError(
                    f"There is no queue at {self.url}. Check the URL, and that its policy admits this account."
                ) from None


class _ReceivedMessages(Delivery):
    def __init__(self, queue: SqsQueue, messages: Sequence[MessageTypeDef]) -> None:
        self._queue, self._messages = queue, messages
        self._handles = {str(index): message["ReceiptHandle"] for index, message in enumerate(messages)}
        self._received_at = self._hidden_at = time.monotonic()
        self._expired = 0
        self.is_full = len(messages) == MESSAGES_PER_CALL
        sent_ms = max(int(message.get("Attributes", {}).get("SentTimestamp", 0)) for message in messages)
        self.age = max(time.time() - sent_ms / 1_000, 0)

    def parts(self) -> list[Messages]:
        bodies, transport = zip(*map(unpack, self._messages), strict=True)
        return [Messages(bodies, Origin.QUEUE, self._queue.url, transport)]

    def acknowledge(self) -> int:
        with self._queue.reporting():
            failures = self._queue.client.delete_message_batch(
                QueueUrl=self._queue.url,
                Entries=[{"Id": name, "ReceiptHandle": handle} for name, handle in self._handles.items()],
            ).get("Failed", [])
        # `SenderFault` means an expired receipt handle. The message comes again, and is found to be a duplicate.
        self._expired += sum(failure["SenderFault"] for failure in failures)
        retryable = [failure for failure in failures if not failure["SenderFault"]]
        self._handles = {failure["Id"]: self._handles[failure["Id"]] for failure in retryable}
        if retryable:
            raise UnavailableError(f"{self._queue.url} failed to delete some messages: {retryable[0]['Code']}")
        return self._expired

    def extend(self) -> None:
        if (started_at := time.monotonic()) - self._hidden_at > VISIBILITY_SECONDS / 3:
            self._hide(VISIBILITY_SECONDS)
            self._hidden_at = started_at

    def release(self) -> None:
        self._hide(0)

    def _hide(self, seconds: int) -> None:
        """An entry that fails is merely delivered sooner or later than we asked, so failures are not inspected."""
        if (handles := self._handles) and time.monotonic() - self._received_at < HOLD_SECONDS:
            with self._queue.reporting():
                self._queue.client.change_message_visibility_batch(
                    QueueUrl=self._queue.url,
                    Entries=[
                        {"Id": name, "ReceiptHandle": handle, "VisibilityTimeout": seconds}
                        for name, handle in handles.items()
                    ],
                )
