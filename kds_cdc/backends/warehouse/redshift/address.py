"""The `redshift://` URL: where the warehouse is, and how to log in to it."""

import ipaddress
import re
from typing import Literal, Self
from urllib.parse import parse_qsl, unquote, urlsplit

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, model_validator

from kds_cdc.errors import InputError

_ENDPOINT = re.compile(
    r"(?P<name>[^.]+)\.[^.]+\.(?P<region>[^.]+)\.redshift(?P<serverless>-serverless)?\.amazonaws\.com(\.cn)?"
)
_FORM = "redshift://[user[:password]@]host[:port][/database][?option=value&...]"


class Address(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    host: str
    port: int = 5439
    database: str = "dev"
    """A database that exists already. We connect to it only to list and create the tenants' databases."""
    user: str | None = None
    password: SecretStr | None = None

    secret: str | None = None
    """A Secrets Manager secret that holds `username` and `password`."""
    cluster: str | None = None
    workgroup: str | None = None
    region: str | None = None
    iam_role: str = Field("default", pattern=r"^(default|arn:[a-z-]+:iam::\d{12}:role/[\w+=,.@/:-]+)$")
    """The role that Redshift assumes for COPY and UNLOAD."""
    sslmode: Literal["verify-full", "verify-ca", "disable"] = "verify-full"
    statement_timeout: float = Field(900, ge=0.001, le=86_400)
    """In seconds. It also bounds the wait for another writer's lock."""

    @model_validator(mode="after")
    def _one_safe_login(self) -> Self:
        if self.password and self.secret:
            raise ValueError("give a password or secret=, not both")
        if self.cluster and self.workgroup:
            raise ValueError("give cluster= or workgroup=, not both")
        if not (self.password or self.secret or self.cluster or self.workgroup):
            raise ValueError("give a password, secret=, or for an IAM login cluster= or workgroup=")
        if not (self.secret or self.user or (self.workgroup and not self.password)):
            raise ValueError("name the database user, as in redshift://kds@host")
        if self.sslmode == "disable" and not _is_loopback(self.host):
            raise ValueError("sslmode=disable is allowed on loopback only")
        return self

    @classmethod
    def parse(cls, url: str) -> Self:
        """The errors never repeat the URL, which may hold a password."""
        try:
            parts = urlsplit(url)
            given = {
                "host": parts.hostname,
                "port": parts.port,
                "database": unquote(parts.path.strip("/")),
                "user": unquote(parts.username or ""),
                "password": unquote(parts.password or ""),
            }
            if parts.fragment or "@" in parts.path or ("@" in parts.query and not parts.username and parts.port):
                raise ValueError
        except ValueError:
            raise InputError(f"The warehouse URL must be {_FORM}. Percent-encode any @ : / ? # in it.") from None
        options = dict(parse_qsl(parts.query.replace("+", "%2B")))  # In an ARN, a plus sign is no space.
        if endpoint := _ENDPOINT.fullmatch(parts.hostname or ""):
            options.setdefault("region", endpoint["region"])
            if not options.keys() & {"cluster", "workgroup"}:
                options["workgroup" if endpoint["serverless"] else "cluster"] = endpoint["name"]
        try:
            return cls.model_validate(options | {name: value for name, value in given.items() if value})
        except ValidationError as error:
            faults = (
                " ".join([*map(str, fault["loc"]), fault["msg"].removeprefix("Value error, ")])
                for fault in error.errors()
            )
            raise InputError(f"Invalid warehouse URL: {'; '.join(faults)}. Its form is {_FORM}.") from None

    @property
    def database_quota(self) -> int:
        """From "Quotas and limits in Amazon Redshift". Neither can be raised."""
        return 100 if self.workgroup else 60


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
