"""Makes PyIceberg read and write metadata through our object store, with its endpoint, credentials and durability."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from pyiceberg.io import FileIO, InputFile, OutputFile

from kds_cdc.backends.objects import ObjectStore
from kds_cdc.errors import KdsError, ObjectsDeniedError, UnavailableError

STORE = "kds-cdc.lake"
"""The catalog property that holds the store. PyIceberg makes a FileIO from its class's name and the properties."""


class ElsewhereError(KdsError):
    """A table's metadata is not in this lake."""

    def __init__(self, location: str) -> None:
        super().__init__(f"{location} is not in the lake.")
        self.location = location


class LakeIO(FileIO):
    def new_input(self, location: str) -> InputFile:
        return self._file(location)

    def new_output(self, location: str) -> OutputFile:
        return self._file(location)

    def delete(self, location: str | InputFile | OutputFile) -> None:
        file = self._file(location if isinstance(location, str) else location.location)
        file.store.delete([file.key])

    def _file(self, location: str) -> _File:
        store = cast(ObjectStore, self.properties[STORE])
        if not location.startswith(store.url()):
            raise ElsewhereError(location)
        return _File(store, location)


class _File(InputFile, OutputFile):
    def __init__(self, store: ObjectStore, location: str) -> None:
        super().__init__(location)
        self.store, self.key, self._data = store, location.removeprefix(store.url()), b""

    def __len__(self) -> int:
        return len(self._data or self.open().getvalue())

    def exists(self) -> bool:
        return bool(self.store.existing([self.key]))

    def open(self, seekable: bool = True) -> io.BytesIO:
        with _as_outage():
            return io.BytesIO(self.store.get([self.key])[0])

    def to_input_file(self) -> InputFile:
        return self

    def create(self, overwrite: bool = False) -> io.BytesIO:
        return _Upload(self)

    def put(self, data: bytes) -> None:
        with _as_outage():
            self.store.put({self.key: data})
        self._data = data


class _Upload(io.BytesIO):
    def __init__(self, file: _File) -> None:
        super().__init__()
        self._file = file

    def close(self) -> None:
        if not self.closed:
            data = self.getvalue()
            super().close()
            self._file.put(data)

    def __del__(self) -> None:
        """Does nothing. The default would close the stream, and so upload a file that an error has cut short."""


@contextmanager
def _as_outage() -> Iterator[None]:
    """All tenants share the metadata, so a sweep must not look for the one at fault."""
    try:
        yield
    except ObjectsDeniedError as error:
        raise UnavailableError(str(error)) from error
