"""AWS clients, and their failures as our errors. Credentials and endpoints come from the standard variables."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoRegionError, ParamValidationError, ProfileNotFound

from kds_cdc.errors import InputError, UnavailableError

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client
    from mypy_boto3_sqs import SQSClient

CONNECTIONS = 32
"""How many calls one client makes at once."""


# Each client has its own session: a client may be shared between threads, but a session may not.
def s3_client() -> S3Client:
    with reporting("S3"):
        return boto3.Session().client("s3", config=_config())


def sqs_client(region: str | None = None) -> SQSClient:
    with reporting("SQS"):
        return boto3.Session().client("sqs", region_name=region, config=_config())


def _config() -> Config:
    """A new object for each client, since botocore writes into it. The read timeout must outlast an SQS long poll."""
    return Config(connect_timeout=5, read_timeout=25, max_pool_connections=CONNECTIONS, retries={"mode": "standard"})


def error_code(error: BaseException) -> str | None:
    """Compare this, and never catch `client.exceptions`: threads that fail at once can each build their own classes."""
    return error.response.get("Error", {}).get("Code") if isinstance(error, ClientError) else None


@contextmanager
def reporting(resource: str) -> Iterator[None]:
    """Turn what is left after botocore's own retries into an error that names the resource."""
    try:
        yield
    except (NoRegionError, ParamValidationError, ProfileNotFound) as error:
        raise InputError(f"Cannot use {resource}: {error}") from error
    except ClientError as error:
        # The service's own message is left out, since it can quote the request.
        raise UnavailableError(
            f"Cannot use {resource}: {error.operation_name} failed with {error_code(error)}."
            " Run `kds-cdc doctor` to check the address and permissions."
        ) from error
    except BotoCoreError as error:
        raise UnavailableError(f"Cannot use {resource}: {error}") from error
