"""Taking values out of a message. Whatever else it says stays, so it is still a change that can be applied."""

from collections.abc import Callable, Iterator

import msgspec
from msgspec import Raw

from kds_cdc.catalog.messages import RejectedError
from kds_cdc.debezium.bodies import check

_NULL = Raw(b"null")
_decode = msgspec.json.Decoder(dict[str, Raw]).decode


def values(head: bytes, tail: bytes) -> Iterator[tuple[str, str]]:
    """Each column of both row images that has a value, as text."""
    envelope = _envelope(head, tail) or {}
    for image in (_members(envelope.get(name)) for name in ("before", "after")):
        yield from ((name, _text(value)) for name, value in image.items() if value != _NULL)


def redacted(head: bytes, tail: bytes, is_secret: Callable[[str, str], bool]) -> bytes | None:
    """The tail with NULL for each column and value that is secret. None if the body is no change event."""
    if (envelope := _envelope(head, tail)) is None:
        return None
    # With `include.query`, the source block quotes the statement, values and all.
    tests: dict[str, Callable[[str, str], bool]] = {"before": is_secret, "after": is_secret}
    tests["source"] = lambda name, _: name == "query"
    for part, is_due in tests.items():
        members = _members(envelope.get(part))
        if secrets := [name for name, value in members.items() if value != _NULL and is_due(name, _text(value))]:
            tail = tail.replace(bytes(envelope[part]), msgspec.json.encode(members | dict.fromkeys(secrets, _NULL)))
    return tail


def _envelope(head: bytes, tail: bytes) -> dict[str, Raw] | None:
    try:
        check(head, tail)
    except RejectedError:
        return None
    members = _members(Raw(head + tail))
    members = _members(members["payload"]) if "payload" in members else members
    images = [members[name] for name in ("before", "after") if members.get(name, _NULL) != _NULL]
    return members if "source" in members and images and all(map(_members, images)) else None


def _members(text: Raw | None) -> dict[str, Raw]:
    try:
        return _decode(text or b"{}")
    except msgspec.DecodeError, UnicodeError:
        return {}


def _text(value: Raw) -> str:
    try:
        return msgspec.json.decode(value, type=str)
    except msgspec.DecodeError:
        return bytes(value).decode()
