"""Intake from SQS to S3 on a local server, with a delay added to each AWS call."""

import secrets
import threading
import time
from collections import Counter

from benchmarks.harness import aws, middle, ratio, scratch
from kds_cdc.backends import Backends
from kds_cdc.backends.aws import s3_client, sqs_client
from kds_cdc.layers.landing_raw.intake import drain
from kds_cdc.settings import Settings
from kds_cdc_tests.captures import capture
from kds_cdc_tests.rig.aws import send

EVENTS = 1_200
"""The local server slows down as its queue gets deeper."""
DELAY_SECONDS = 0.02


class Trial:
    """A filled queue and an empty bucket. The rate is timed from the first receive to the last delete."""

    def __init__(self, bodies, groups, delay):
        self.bucket = f"bench-{secrets.token_hex(4)}"
        s3_client().create_bucket(Bucket=self.bucket)
        created = sqs_client().create_queue(QueueName=f"{self.bucket}.fifo", Attributes={"FifoQueue": "true"})
        self.url, self.bodies, self.delay = created["QueueUrl"], bodies, delay
        self.calls = []
        send(self.url, bodies, groups)

    def slow_down(self, *clients):
        def before_send(event_name, **_):
            self.calls.append((event_name.removeprefix("before-send."), time.perf_counter()))
            time.sleep(self.delay / 2)

        for client in clients:
            client.meta.events.register("before-send", before_send)
            client.meta.events.register("response-received", lambda **_: time.sleep(self.delay / 2))

    def result(self):
        assert not sqs_client().receive_message(QueueUrl=self.url).get("Messages"), "messages were left behind"
        started_at = min(at for name, at in self.calls if name == "sqs.ReceiveMessage")
        ended_at = max(at for name, at in self.calls if name == "sqs.DeleteMessageBatch") + self.delay
        services = Counter(name.partition(".")[0] for name, _ in self.calls)
        return {
            "events_per_second": len(self.bodies) / (ended_at - started_at),
            "sqs_calls_per_event": services["sqs"] / len(self.bodies),
            "s3_requests_per_event": services["s3"] / len(self.bodies),
        }


def bare_loop(trial, home):
    sqs, s3, left = sqs_client(), s3_client(), len(trial.bodies)
    trial.slow_down(sqs, s3)
    while left:
        messages = sqs.receive_message(QueueUrl=trial.url, MaxNumberOfMessages=10, WaitTimeSeconds=1)["Messages"]
        s3.put_object(Bucket=trial.bucket, Key=str(left), Body="\n".join(each["Body"] for each in messages).encode())
        entries = [{"Id": str(index), "ReceiptHandle": each["ReceiptHandle"]} for index, each in enumerate(messages)]
        sqs.delete_message_batch(QueueUrl=trial.url, Entries=entries)
        left -= len(messages)


def product(trial, home):
    backends = Backends(Settings(home=home / trial.bucket, queue_url=trial.url, landing_url=f"s3://{trial.bucket}"))
    trial.slow_down(backends.queue.client, backends.landing.client)
    stop, landed = threading.Event(), []

    def observe(batches):
        landed.extend(batch.rows for batch in batches)
        if sum(landed) >= len(trial.bodies):
            stop.set()

    assert drain(backends, observe, stop=stop).messages == len(trial.bodies), "a message landed twice"


def intake():
    """With 20 ms added to each AWS call: one message group beside a bare loop, and eight groups."""
    bodies = capture("service").bodies[:EVENTS]
    cases = {"bare loop": (bare_loop, 1), "one group": (product, 1), "eight groups": (product, 8)}
    runs = {name: [] for name in cases}
    with aws(), scratch() as folder:
        for _ in range(3):
            for name, (consume, groups) in cases.items():
                trial = Trial(bodies, groups, DELAY_SECONDS)
                consume(trial, folder)
                runs[name].append(trial.result())
    bare, one, eight = results = [middle(own) for own in runs.values()]
    ratios = {
        "one to bare": ratio(one, bare, "events_per_second"),
        "eight to one": ratio(eight, one, "events_per_second"),
    }
    return dict(zip(cases, results, strict=True)) | ratios
