"""JSON that is not one message a line: pretty-printed messages, arrays and `aws sqs receive-message` output."""

import json
import re
from typing import Any, NotRequired, Required, TypedDict

import msgspec

from kds_cdc.backends.queue.sqs_messages import unpack
from kds_cdc.catalog.messages import Transport
from kds_cdc.errors import InputError

Entry = tuple[bytes, Transport | None]

MAX_MESSAGES = 500_000
"""Keeps a file of tiny values from costing a hundred times its size in memory."""

_TOP_LEVEL = re.compile(r"[^ \t\r\n]")
_IN_ARRAY = re.compile(r"[^ \t\r\n,]")
_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)


class _SqsMessage(TypedDict):
    MessageId: Required[str]
    Body: Required[str]
    Attributes: NotRequired[dict[str, str]]
    MessageAttributes: NotRequired[dict[str, Any]]


class _SqsAnswer(msgspec.Struct):
    messages: list[_SqsMessage] = msgspec.field(name="Messages")


def split(data: bytes) -> tuple[int, list[Entry]]:
    """How many top-level values there are, and the messages in them. Raises `JSONDecodeError` or `RecursionError`."""
    # Only the ends of the values matter. Latin-1 makes them byte offsets, and leaves bad UTF-8 for landing to judge.
    text = data.decode("latin-1")
    decoder = json.JSONDecoder(object_pairs_hook=len, parse_int=len, strict=False)
    entries: list[Entry] = []
    values, end, in_array = 0, 0, False
    while token := (_IN_ARRAY if in_array else _TOP_LEVEL).search(text, end):
        values += not in_array
        if token[0] == ("]" if in_array else "["):
            end, in_array = token.end(), not in_array
            continue
        _, end = decoder.raw_decode(text, token.start())
        entries += _unwrapped(data[token.start() : end])
        if len(entries) > MAX_MESSAGES:
            raise InputError(f"has over {MAX_MESSAGES:,} messages that are not one a line. Write one message a line.")
    if in_array:
        raise json.JSONDecodeError("The array is not closed", text, end)
    return values, entries


def is_json(body: bytes) -> bool:
    try:
        msgspec.json.decode(body, type=msgspec.Raw)
    except _UNREADABLE:
        return False
    return True


def is_message_line(line: bytes) -> bool:
    """Whether this is a whole JSON object by itself, and no wrapper of other messages."""
    return line.startswith(b"{") and is_json(line) and _sqs_messages(line) is None


def _unwrapped(value: bytes) -> list[Entry]:
    messages = _sqs_messages(value)
    return [(value, None)] if messages is None else [unpack(message) for message in messages]


def _sqs_messages(value: bytes) -> list[_SqsMessage] | None:
    try:
        if b'"Messages"' in value:
            return msgspec.json.decode(value, type=_SqsAnswer).messages
        return [msgspec.json.decode(value, type=_SqsMessage)] if b'"MessageId"' in value else None
    except _UNREADABLE:
        return None
