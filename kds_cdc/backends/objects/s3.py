"""Objects in an S3 bucket, optionally under a prefix."""

from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import UTC
from functools import cached_property
from typing import Any

from botocore.exceptions import ClientError, IncompleteReadError, ReadTimeoutError, ResponseStreamingError
from tenacity import retry, retry_if_exception, retry_if_exception_type, stop_after_attempt, wait_random_exponential

from kds_cdc.backends import aws
from kds_cdc.backends.objects import Listed, ObjectStore, Swap, raise_denied
from kds_cdc.errors import ConflictError, InputError, MissingObjectError, ObjectsDeniedError, UnavailableError

KEYS_PER_DELETE = 1000
"""The most that DeleteObjects takes."""
_DENIED = "AccessDenied"


class S3Store(ObjectStore):
    is_remote = True

    def __init__(self, url: str) -> None:
        self.bucket, _, folder = url.removeprefix("s3://").partition("/")
        if not self.bucket:
            raise InputError(f"{url} names no bucket. Write s3://bucket or s3://bucket/prefix.")
        self.prefix = "".join(f"{part}/" for part in folder.split("/") if part)
        self.client = aws.s3_client()

    def url(self, key: str = "") -> str:
        return f"s3://{self.bucket}/{self.prefix}{key}"

    def get(self, keys: Sequence[str]) -> list[bytes]:
        def get_one(key: str) -> bytes:
            data, version = self._read(key)
            if version is None:
                raise MissingObjectError(f"{self.url(key)} is missing")
            return data

        return self._each(get_one, keys)

    def put(self, objects: Mapping[str, bytes]) -> None:
        denied = {}

        def put_one(key: str) -> None:
            try:
                if self._write(key, objects[key], None) and not self._holds(key, objects[key]):
                    raise ConflictError(f"{self.url(key)} already exists with other contents")
            except ObjectsDeniedError as error:
                denied[key] = str(error)

        self._each(put_one, list(objects))
        raise_denied(denied)

    def versions(self, keys: Sequence[str]) -> list[str | None]:
        # HEAD costs the same as GET, and cannot tell a missing key from a missing bucket.
        return [version for _, version in self._each(self._read, keys)]

    def swap(self, swaps: Sequence[Swap]) -> None:
        def swap_one(swap: Swap) -> None:
            refusal = self._write(*swap)
            if refusal is None:
                return
            # When botocore repeats a write whose answer was lost, the first try has already changed the version.
            repeated = refusal.response["ResponseMetadata"].get("RetryAttempts")
            if not (repeated and self._holds(swap.key, swap.data)):
                raise ConflictError(f"{self.url(swap.key)} was changed by another worker")

        self._each(swap_one, swaps)

    def walk(self, prefixes: Sequence[str]) -> Iterator[Listed]:
        if len(prefixes) == 1:  # may be the whole bucket, so it is not held in memory
            yield from self.walk_from(prefixes[0], "")
        else:
            for listing in self._each(lambda prefix: list(self._list(prefix)), prefixes):
                yield from listing

    def walk_from(self, prefix: str, start: str) -> Iterator[Listed]:
        with aws.reporting(self.url()):
            yield from self._list(prefix, start)

    def delete(self, keys: Iterable[str]) -> None:
        objects = [{"Key": self.prefix + key} for key in keys]
        pages = [objects[start : start + KEYS_PER_DELETE] for start in range(0, len(objects), KEYS_PER_DELETE)]
        raise_denied({key: reason for denied in self._each(self._delete, pages) for key, reason in denied.items()})

    def delete_old_versions(self, prefixes: Sequence[str], spared: Container[str] = ()) -> None:
        def delete_under(prefix: str) -> None:
            listing = self.client.get_paginator("list_object_versions")
            with self._translating_denials(prefix):
                due: list[Any] = []
                for page in listing.paginate(Bucket=self.bucket, Prefix=self.prefix + prefix):
                    # Deleted a page behind: the listing resumes from a page's last version, which must still exist.
                    raise_denied(self._delete(due) if due else {})
                    # Delete markers stay: without its marker, a version that is yet to go would be current again.
                    due = [
                        {"Key": one["Key"], "VersionId": one["VersionId"]}
                        for one in page.get("Versions", [])
                        if not one["IsLatest"] and one["Key"].removeprefix(self.prefix) not in spared
                    ]
                raise_denied(self._delete(due) if due else {})

        if prefixes and self._has_kept_versions:
            self._each(delete_under, prefixes)

    @cached_property
    def _has_kept_versions(self) -> bool:
        """A bucket has a status once versioning has been on, also if it is now suspended."""
        with aws.reporting(self.url()), self._translating_denials(""):
            return "Status" in self.client.get_bucket_versioning(Bucket=self.bucket)

    @contextmanager
    def _translating_denials(self, key: str) -> Iterator[None]:
        try:
            yield
        except ClientError as error:
            if aws.error_code(error) != _DENIED:
                raise
            text = f"Cannot use {self.url(key)}: {error.operation_name} failed with {_DENIED}."
            raise ObjectsDeniedError(f"{text} Check the bucket's policy and the role's permissions.") from error

    def _each[Item, Result](self, call: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        with aws.reporting(self.url()):
            if len(items) == 1:
                return [call(items[0])]
            with ThreadPoolExecutor(aws.CONNECTIONS) as pool:
                return list(pool.map(call, items))

    # botocore retries a request, but not the download of its body.
    @retry(
        retry=retry_if_exception_type((IncompleteReadError, ReadTimeoutError, ResponseStreamingError)),
        stop=stop_after_attempt(3),
        reraise=True,
    )
    def _read(self, key: str) -> tuple[bytes, str | None]:
        """The bytes and their version, which is None for a missing object."""
        try:
            with self._translating_denials(key):
                response = self.client.get_object(Bucket=self.bucket, Key=self.prefix + key)
        except ClientError as error:
            if aws.error_code(error) != "NoSuchKey":
                raise
            return b"", None
        return response["Body"].read(), response["ETag"]

    def _holds(self, key: str, data: bytes) -> bool:
        found, version = self._read(key)
        return version is not None and found == data

    # S3 answers 409 while another write to the key is under way, and only a retry tells which of them won.
    @retry(
        retry=retry_if_exception(lambda error: aws.error_code(error) == "ConditionalRequestConflict"),
        stop=stop_after_attempt(6),
        wait=wait_random_exponential(0.05),
        reraise=True,
    )
    def _write(self, key: str, data: bytes, version: str | None) -> ClientError | None:
        """Write if the key has this version, and otherwise return S3's refusal."""
        condition: dict[str, Any] = {"IfMatch": version} if version else {"IfNoneMatch": "*"}
        try:
            with self._translating_denials(key):
                self.client.put_object(Bucket=self.bucket, Key=self.prefix + key, Body=data, **condition)
        except ClientError as error:
            if aws.error_code(error) in ("PreconditionFailed", "NoSuchKey"):
                return error
            raise
        return None

    def _list(self, prefix: str, start: str = "") -> Iterator[Listed]:
        folder = self.prefix + prefix
        after: dict[str, Any] = {"StartAfter": folder + start} if start else {}
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=folder, **after)
        with self._translating_denials(prefix):
            for entry in (entry for page in pages for entry in page.get("Contents", [])):
                if not entry["Key"].endswith("/"):  # the console's marker for a folder
                    modified_at = entry["LastModified"].astimezone(UTC).replace(tzinfo=None)
                    yield Listed(entry["Key"].removeprefix(self.prefix), entry["Size"], modified_at)

    def _delete(self, objects: Sequence[Any]) -> dict[str, str]:
        """Returns the keys that S3 denies, with the reason. It judges each key of a request on its own."""
        response = self.client.delete_objects(Bucket=self.bucket, Delete={"Objects": objects, "Quiet": True})
        denied = {}
        for failure in response.get("Errors", []):
            reason = f"Cannot delete s3://{self.bucket}/{failure['Key']}: {failure['Code']}"
            if failure["Code"] != _DENIED:
                raise UnavailableError(reason)
            denied[failure["Key"].removeprefix(self.prefix)] = reason
        return denied
