"""S3 and SQS for tests: ministack on loopback or, with KDS_CDC_TEST_AWS=1, the account in the AWS variables.

A test that is marked `moto` gets that server instead, as a second opinion on how the services behave.
"""

import os
import secrets
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from tenacity import Retrying, retry_if_exception_type, stop_after_delay, wait_fixed

from kds_cdc.backends.aws import s3_client, sqs_client
from kds_cdc.backends.objects.s3 import S3Store

__all__ = ["aws", "aws_endpoint", "each_server", "make_bucket", "make_queue", "moto_endpoint", "pytest_configure"]

REAL_ACCOUNT = bool(os.getenv("KDS_CDC_TEST_AWS"))


def pytest_configure(config):
    config.addinivalue_line("markers", "moto: runs against a moto server on loopback, and not ministack")


def ministack(folder: Path, deduplication_seconds=300):
    """Run a server, and give its URL. For each message sent, it walks all those of the deduplication window."""
    port = _free_port()
    # Left to itself it binds every interface, and opens more ports.
    environment = {
        "BIND_HOST": "127.0.0.1",
        "MINISTACK_HOST": "127.0.0.1",
        "GATEWAY_PORT": str(port),
        "IOT_MTLS_ENABLED": "0",
        "SFTP_ENABLED": "0",
        "LOG_LEVEL": "WARNING",
    }
    window = f"from ministack.services import sqs; sqs._DEDUP_WINDOW_S = {deduplication_seconds}"
    return _server(["-c", f"from ministack.app import main; {window}; main()"], port, folder, environment)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def _server(arguments, port, folder, environment):
    # ministack would remove containers through a Docker socket.
    confined = {
        "DOCKER_HOST": f"unix://{folder}/no-docker.sock",
        "AWS_EC2_METADATA_DISABLED": "true",
        "TMPDIR": str(folder),
    }
    with (folder / "server.log").open("w") as log:
        command = [sys.executable, *arguments]
        server = subprocess.Popen(command, env=environment | confined, cwd=folder, stdout=log, stderr=log)
    try:
        patiently = Retrying(
            retry=retry_if_exception_type(OSError), stop=stop_after_delay(60), wait=wait_fixed(0.05), reraise=True
        )
        patiently(socket.create_connection, ("127.0.0.1", port)).close()
        yield f"http://127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


def send(queue_url, bodies, groups=1, client=None):
    """Send bodies (text or bytes) in order, ten to each message group in turn. Equal bodies are all delivered.

    SQS fills a receive from one group where it can. ministack fills it in the order sent, so with groups that
    alternate message by message, one receive would lock them all.
    """
    client = client or sqs_client()
    texts = [body.decode() if isinstance(body, bytes) else body for body in bodies]
    for start in range(0, len(texts), 10):
        entries = [
            {"Id": str(index), "MessageBody": text}
            | (
                {"MessageGroupId": f"group-{start // 10 % groups}", "MessageDeduplicationId": secrets.token_hex(8)}
                if queue_url.endswith(".fifo")
                else {}
            )
            for index, text in enumerate(texts[start : start + 10], start)
        ]
        assert not client.send_message_batch(QueueUrl=queue_url, Entries=entries).get("Failed")


@pytest.fixture(scope="session")
def aws_endpoint(tmp_path_factory):
    """The local server's URL, or None for a real account."""
    if REAL_ACCOUNT:
        yield None
    else:
        with ministack(tmp_path_factory.mktemp("ministack")) as url:
            yield url


@pytest.fixture(scope="session")
def moto_endpoint(tmp_path_factory):
    if REAL_ACCOUNT:
        pytest.skip("A real account needs no second opinion.")
    port = _free_port()
    arguments = ["-m", "moto.server", "--host", "127.0.0.1", "--port", str(port)]
    with _server(arguments, port, tmp_path_factory.mktemp("moto"), {}) as url:
        yield url


@pytest.fixture
def aws(request, monkeypatch):
    """Points this test's clients and child processes at the server."""
    if endpoint := request.getfixturevalue(
        "moto_endpoint" if request.node.get_closest_marker("moto") else "aws_endpoint"
    ):
        monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    return endpoint


@pytest.fixture(params=["ministack", pytest.param("moto", marks=pytest.mark.moto)])
def each_server():
    """Runs a test against both."""


@pytest.fixture
def make_bucket(aws):
    """`make_bucket()` gives the s3:// URL of a new bucket."""
    client, stores = s3_client(), []
    region = client.meta.region_name
    place = {} if region == "us-east-1" else {"CreateBucketConfiguration": {"LocationConstraint": region}}

    def make():
        name = _unique_name()
        client.create_bucket(Bucket=name, **place)
        stores.append(S3Store(f"s3://{name}"))
        return f"s3://{name}"

    yield make
    for store in stores:
        store.delete([entry.key for entry in store.walk([""])])
        store.delete_old_versions([""])
        for marker in client.list_object_versions(Bucket=store.bucket).get("DeleteMarkers", []):
            client.delete_object(Bucket=store.bucket, Key=marker["Key"], VersionId=marker["VersionId"])
        client.delete_bucket(Bucket=store.bucket)


@pytest.fixture
def make_queue(aws):
    """`make_queue(fifo=True, **attributes)` gives the URL of a new queue."""
    client, urls = sqs_client(), []

    def make(fifo=True, **attributes):
        kind = {"FifoQueue": "true", "ContentBasedDeduplication": "true"} if fifo else {}
        created = client.create_queue(
            QueueName=_unique_name() + (".fifo" if fifo else ""),
            Attributes=kind | {name: str(value) for name, value in attributes.items()},
        )
        urls.append(created["QueueUrl"])
        return urls[-1]

    yield make
    for url in urls:
        with suppress(client.exceptions.QueueDoesNotExist):
            client.delete_queue(QueueUrl=url)


def _unique_name():
    return f"kds-cdc-test-{secrets.token_hex(8)}"
