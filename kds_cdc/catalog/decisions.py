"""An operator's decision. It is landed as a control record, so that a rebuild from landing obeys it too."""

import getpass
from datetime import datetime

import msgspec

from kds_cdc.catalog.batches import now
from kds_cdc.catalog.tenants import Tenant


class Decision(msgspec.Struct, kw_only=True):
    version: int = 1
    action: str
    """What the audit record calls it."""
    subjects: int
    """How many messages, rows or tenants it concerns."""
    reason: str | None = None
    actor: str = msgspec.field(default_factory=getpass.getuser)
    decided_at: datetime = msgspec.field(default_factory=now)
    discarded: list[tuple[str, int]] = []
    """Messages never to apply, by landing id and offset."""
    erased_rows: dict[str, list[str]] = {}
    """The keys of rows whose personal columns must stay empty, by `erased_rows.label`."""
    removed: list[Tenant] = []
    """Stores that are removed for good, each with every company and database that may hold its data."""
    erased: list[str] = []
    """What records of the first release have in place of `erased_rows`: the guids of customers and their orders."""
