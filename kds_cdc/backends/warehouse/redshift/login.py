"""A database user and password: from the URL, from Secrets Manager, or issued by IAM."""

import json
import time
from dataclasses import dataclass, field
from typing import Any

import boto3

from kds_cdc.backends import aws
from kds_cdc.backends.warehouse.redshift.address import Address
from kds_cdc.errors import InputError

_REUSE_SECONDS = 600
"""A password from IAM opens connections for 900 s."""


@dataclass(frozen=True)
class Credentials:
    user: str
    password: str = field(repr=False)


class Login:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._kept: tuple[Credentials, float] | None = None

    def credentials(self) -> Credentials:
        kept = self._kept
        if kept is None or time.monotonic() > kept[1]:
            kept = self._kept = self._fetch(), time.monotonic() + _REUSE_SECONDS
        return kept[0]

    def forget(self) -> None:
        """Call after a failed connection, since the secret may have been rotated."""
        self._kept = None

    def _fetch(self) -> Credentials:
        address = self._address
        if address.password:
            return Credentials(address.user or "", address.password.get_secret_value())
        if address.secret:
            return self._from_secret(address.secret)
        # No database is named in these calls, so that one password opens every database.
        if address.workgroup:
            answer = self._call("redshift-serverless", "get_credentials", workgroupName=address.workgroup)
            return Credentials(answer["dbUser"], answer["dbPassword"])
        answer = self._call(
            "redshift", "get_cluster_credentials", ClusterIdentifier=address.cluster, DbUser=address.user
        )
        return Credentials(answer["DbUser"], answer["DbPassword"])

    def _from_secret(self, secret: str) -> Credentials:
        answer = self._call("secretsmanager", "get_secret_value", SecretId=secret)
        try:
            fields = json.loads(answer["SecretString"])
            return Credentials(fields["username"], fields["password"])
        except ValueError, KeyError, TypeError:
            raise InputError(f'The secret {secret} must be JSON with "username" and "password".') from None

    def _call(self, service: Any, operation: str, **arguments: str | None) -> Any:
        with aws.reporting(f"{service} for a Redshift login"):
            client = boto3.Session().client(service, region_name=self._address.region)
            return getattr(client, operation)(**arguments)
