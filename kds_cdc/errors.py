"""Errors, grouped by what the caller should do. Their text never holds row contents or secrets."""

from collections.abc import Collection


class KdsError(Exception):
    """Something that an operator can act on. The CLI prints the text without a traceback."""


class InputError(KdsError):
    """A setting, argument or file is wrong. Retrying cannot help."""


class UnavailableError(KdsError):
    """A back end is down, full or refusing us. No tenant is at fault: stop, and try again later."""


class DeniedError(UnavailableError):
    """A back end refuses access to one folder or database. A sweep stops only the tenants that need it."""


class ObjectsDeniedError(DeniedError):
    """It is a folder or prefix of an object store."""

    def __init__(self, text: str, keys: Collection[str] = ()) -> None:
        super().__init__(text)
        self.keys = keys
        """From `put` and `delete`, the keys that were refused. The call has dealt with all its other keys."""


class ConflictError(KdsError):
    """Another worker has taken this work over. Stop without committing."""


class MissingObjectError(KdsError):
    """An object that the state store names is gone. Replay from the layer above."""


class StatementError(KdsError):
    """The warehouse refused a statement. One tenant's data may be at fault."""


class WarehouseMemoryError(StatementError):
    """A statement passed the memory limit that we gave the warehouse. Try again after `Warehouse.allow_more_memory`."""


def describe(error: BaseException) -> str:
    """Text that is safe to log: a library's own message may quote a row, so only its type is given."""
    if isinstance(error, KdsError):
        return str(error)
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    where = f" in {frame.tb_frame.f_globals.get('__name__')}, line {frame.tb_lineno}" if frame else ""
    return f"unexpected {type(error).__name__}{where}"
