"""A message's bytes, and the limits that they must keep to before anything reads them.

The schema block is four fifths of a message and rarely changes. So a body is kept as a `head`, which runs up to
the payload and is shared by many messages, and a `tail`. Together they are the exact bytes. A body of any other
form has an empty head, and takes the same path from there.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

import msgspec

from kds_cdc.catalog.messages import MAX_BODY_BYTES, Cause, RejectedError

MAX_DEPTH = 100
"""MySQL's own limit for a JSON document."""
MAX_HEAD_BYTES = 512 << 10
_HEADS_KEPT = 32

_HEAD = re.compile(rb'\{\s*"schema"\s*:.*?\}\s*,\s*"payload"\s*:', re.DOTALL)
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+(?:"|\\?\Z)', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


class Bodies(Sequence[bytes]):
    """Bodies, held as heads and tails from the moment they are read, in a fifth of the memory."""

    def __init__(self, bodies: Iterable[bytes] = ()) -> None:
        self.heads: list[bytes] = []
        self.tails: list[bytes] = []
        self._recent: list[bytes] = []
        for body in bodies:
            self.append(body)

    def append(self, body: bytes) -> int:
        """Returns the size of the tail."""
        for head in self._recent:
            if body.startswith(head):
                break
        else:
            head = self._new_head(body)
        tail = body[len(head) :]
        self.heads.append(head)
        self.tails.append(tail)
        return len(tail)

    def _new_head(self, body: bytes) -> bytes:
        match = _HEAD.match(body, 0, MAX_HEAD_BYTES)
        if not match or not _is_head(match[0]):
            return b""
        self._recent = [match[0], *self._recent[:_HEADS_KEPT]]
        return self._recent[0]

    def __len__(self) -> int:
        return len(self.tails)

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index] if isinstance(index, slice) else self.heads[index] + self.tails[index]


@lru_cache(_HEADS_KEPT)
def _is_head(text: bytes) -> bool:
    try:
        _check_text(text)
        check_depth(text)
        msgspec.json.decode(text + b"0}", type=dict[str, msgspec.Raw])
    except RejectedError, msgspec.DecodeError:
        return False
    return True


def check(head: bytes, tail: bytes) -> None:
    """Raises `RejectedError` for a body that is too large, too deep or no text. No other may be read."""
    if len(head) + len(tail) > MAX_BODY_BYTES:
        raise RejectedError(Cause.TOO_LARGE, f"The body is over {MAX_BODY_BYTES >> 20} MiB.")
    check_depth(tail)
    _check_text(tail)


def _check_text(text: bytes) -> None:
    try:
        text.decode()
    except UnicodeDecodeError:
        raise RejectedError(Cause.NOT_UTF8, "The body is not UTF-8 text.") from None


def check_depth(text: bytes) -> None:
    if text.count(b"[") + text.count(b"{") <= MAX_DEPTH:
        return
    depth = 0
    for bracket in _STRING.sub(b"", text).translate(None, _NOT_BRACKETS):
        depth += 1 if bracket in b"[{" else -1
        if depth > MAX_DEPTH:
            raise RejectedError(Cause.TOO_DEEP, f"The body nests more than {MAX_DEPTH} levels deep.")
