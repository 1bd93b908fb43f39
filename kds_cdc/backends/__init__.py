"""The queue, object stores, state store and warehouse, each chosen by its URL.

Drivers are imported on first use, so that a command pays only for the parts that it touches.
"""

import threading
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from kds_cdc.errors import InputError
from kds_cdc.settings import Settings

if TYPE_CHECKING:
    from kds_cdc.backends.objects import ObjectStore
    from kds_cdc.backends.queue import Queue
    from kds_cdc.backends.state import State
    from kds_cdc.backends.warehouse import Warehouse


_MAKING = threading.RLock()


def _made_once[T](make: Callable[[Backends], T]) -> cached_property[T]:
    """`cached_property` takes no lock. Threads that each made a state store would not share its transactions."""

    def make_or_take(backends: Backends) -> T:
        with _MAKING:
            if make.__name__ not in vars(backends):
                vars(backends)[make.__name__] = make(backends)
            made: T = vars(backends)[make.__name__]
            return made

    return cached_property(make_or_take)


class Backends:
    def __init__(self, settings: Settings) -> None:
        self.settings, self.catalog = settings, settings.catalog
        self.has_adopted_catalog = False

    @_made_once
    def queue(self) -> Queue:
        return self.open_queue(self.settings.queue_url)

    def open_queue(self, url: str | None) -> Queue:
        if url and url.startswith(("https://", "http://")):
            from kds_cdc.backends.queue.sqs import SqsQueue

            return SqsQueue(url)
        from kds_cdc.backends.queue.inbox import Inbox

        return Inbox(self._folder(url, "inbox", "an SQS queue URL"))

    @_made_once
    def landing(self) -> ObjectStore:
        return self._object_store(self.settings.landing_url, "landing")

    @_made_once
    def lake(self) -> ObjectStore:
        return self._object_store(self.settings.lake_url, "lake")

    @_made_once
    def state(self) -> State:
        from kds_cdc.backends.state import State

        url = self.settings.state_url
        embedded = f"sqlite:///{self.settings.home / 'state' / 'state.sqlite'}"
        return State(url.get_secret_value() if url else embedded, lambda: self.lake)

    @_made_once
    def warehouse(self) -> Warehouse:
        url = self.settings.warehouse_url.get_secret_value() if self.settings.warehouse_url else None
        if url and url.startswith("redshift://"):
            from kds_cdc.backends.warehouse.redshift import Redshift

            return Redshift(url)
        if url and url.startswith(("postgresql://", "postgres://")):
            from kds_cdc.backends.warehouse.postgres import Postgres

            return Postgres(url)
        from kds_cdc.backends.warehouse.duckdb import DuckDB

        return DuckDB(self._folder(url, "warehouse", "a postgresql:// or redshift:// URL"))

    def _object_store(self, url: str | None, name: str) -> ObjectStore:
        landing, lake = (
            self._location(self.settings.landing_url, "landing"),
            self._location(self.settings.lake_url, "lake"),
        )
        if landing.startswith(lake) or lake.startswith(landing):
            raise InputError("Landing and the lake overlap. Give each its own bucket, prefix or folder.")
        if url and url.startswith("s3://"):
            from kds_cdc.backends.objects.s3 import S3Store

            return S3Store(url)
        from kds_cdc.backends.objects.local import LocalStore

        return LocalStore(self._folder(url, name, "an s3:// URL"))

    def _location(self, url: str | None, name: str) -> str:
        location = url if url and url.startswith("s3://") else str(self._folder(url, name, "an s3:// URL"))
        return f"{location.rstrip('/')}/"

    def _folder(self, url: str | None, name: str, alternative: str) -> Path:
        if not url:
            return self.settings.home / name
        scheme, found, path = url.partition("://")
        if found and scheme != "file":
            raise InputError(f"The {name} cannot be at a {scheme}:// URL. Give a folder or {alternative}.")
        return Path(path if found else url).expanduser().resolve()
