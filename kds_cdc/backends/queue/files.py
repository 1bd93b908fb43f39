"""Files of message bodies, in the forms that people have them."""

import codecs
import gzip
import io
import json
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any, BinaryIO

from kds_cdc.backends.queue import documents
from kds_cdc.backends.queue.documents import Entry
from kds_cdc.catalog.messages import MAX_BODY_BYTES, Messages, Origin, Transport
from kds_cdc.debezium.bodies import Bodies
from kds_cdc.errors import InputError

BATCH_BYTES = 8 << 20
"""Not counting the schema blocks, which are held once."""
BATCH_BODIES = 20_000
MAX_LINE_BYTES = 4 * MAX_BODY_BYTES
MAX_DOCUMENT_BYTES = 128 << 20
"""A file that is not one message a line is held in memory several times over."""
BLOCK_BYTES = 256 << 10
"""Small enough to stay in the processor's cache while it is cut into lines."""

_OTHER_FORMATS = {b"PK\x03\x04": "zip", b"\x28\xb5\x2f\xfd": "zstd", b"\xfd7zXZ": "xz", b"PAR1\x15": "Parquet"}


class CutShortError(InputError):
    """The file ends in the middle, as one that is still being written does."""


def read_messages(path: Path, on_progress: Callable[[int], None] = lambda size: None) -> Iterator[Messages]:
    """The bodies in a file, or on standard input for `-`.

    `on_progress` is given the size of each further piece of the file that was read. An `InputError` can come after
    some messages have been yielded.
    """
    piped = str(path) == "-"
    # A file name may hold bytes that are not text, which no store would take.
    name = "standard input" if piped else str(path).encode(errors="replace").decode()
    try:
        with nullcontext(sys.stdin.buffer) if piped else path.open("rb") as file:
            yield from _batches(_entries(_blocks(file, on_progress)), name)
    except EOFError, UnicodeDecodeError:
        raise CutShortError(f"{name} is cut short. Copy it again.") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise InputError(f"{name} is a damaged gzip file. Copy it again.") from error
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}") from error
    except InputError as error:
        raise type(error)(f"{name} {error}") from None


class _Counted(io.RawIOBase):
    """Reports progress through any stream, since a pipe has no position to ask for."""

    def __init__(self, file: Any, on_progress: Callable[[int], None]) -> None:
        self._file, self._on_progress = file, on_progress

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        size: int = self._file.readinto(buffer)
        self._on_progress(size)
        return size


def _blocks(file: BinaryIO, on_progress: Callable[[int], None]) -> Iterator[bytes]:
    """The contents, uncompressed, as UTF-8 without a byte order mark."""
    counted = io.BufferedReader(_Counted(file, on_progress))
    stream = gzip.GzipFile(fileobj=counted) if counted.peek().startswith(b"\x1f\x8b") else counted
    first, rest = stream.read(BLOCK_BYTES), iter(partial(stream.read, BLOCK_BYTES), b"")
    for signature, kind in _OTHER_FORMATS.items():
        if first.startswith(signature):
            raise InputError(f"is a {kind} file. Give JSON, either plain or compressed with gzip.")
    if first.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = codecs.iterdecode(chain([first], rest), "utf-16", "surrogatepass")
        return codecs.iterencode(text, "utf-8", "surrogatepass")
    return chain([first.removeprefix(codecs.BOM_UTF8)], rest)


def _lines(blocks: Iterable[bytes], limit: int) -> Iterator[bytes]:
    """Every line that is not blank, without its ending."""
    unfinished: list[bytes] = []
    size = number = 0
    for block in chain(blocks, [b"\n"]):
        start = 0
        # `find` uses memchr, while `split` looks at each byte in turn and is several times slower on long lines.
        while (end := block.find(b"\n", start)) >= 0:
            line = block[start:end]
            if unfinished:
                line, unfinished, size = b"".join([*unfinished, line]), [], 0
            start, number = end + 1, number + 1
            if line and not line.isspace():
                yield line.removesuffix(b"\r")
        unfinished.append(block[start:])
        size += len(block) - start
        if size > limit:
            raise InputError(f"has more than {limit >> 20} MiB on line {number + 1}. Write one message a line.")


def _entries(blocks: Iterator[bytes]) -> Iterator[Entry]:
    """Decide from the start of the file whether it has one message a line, and read it accordingly."""
    seen: list[bytes] = []
    whole = _document(_remembered(blocks, seen), seen)
    if whole is not None:
        seen.clear()
        return iter(whole)
    again = (seen.pop(0) for _ in range(len(seen)))
    return zip(_lines(chain(again, blocks), MAX_LINE_BYTES), repeat(None))


def _remembered(blocks: Iterator[bytes], seen: list[bytes]) -> Iterator[bytes]:
    size = 0
    for block in blocks:
        seen.append(block)
        size += len(block)
        if size > MAX_DOCUMENT_BYTES:
            raise InputError(
                f"is over {MAX_DOCUMENT_BYTES >> 20} MiB and does not have one message a line."
                " Convert it, for example with `jq -c '.[]'` for an array."
            )
        yield block


def _document(blocks: Iterator[bytes], seen: list[bytes]) -> list[Entry] | None:
    """The messages of a file that must be parsed as a whole, or None as soon as it proves to be NDJSON."""
    lines = message_lines = 0
    pretty, follows_message = False, True
    for line in _lines(blocks, MAX_DOCUMENT_BYTES):
        is_message = documents.is_message_line(line)
        # Within one JSON value, two objects never follow each other without a comma.
        if is_message and follows_message:
            return None
        pretty = pretty or line.startswith((b'  "', b'    "', b'\t"')) or (not lines and line.strip() in (b"{", b"["))
        lines, message_lines, follows_message = lines + 1, message_lines + is_message, is_message
    try:
        values, entries = documents.split(b"".join(seen))
        return None if message_lines and values == lines else entries
    except (json.JSONDecodeError, RecursionError) as error:
        if message_lines or not pretty:
            return None
        # Line by line, it would become a heap of quarantined fragments.
        fault = f"line {error.lineno}: {error.msg}" if isinstance(error, json.JSONDecodeError) else "nested too deeply"
        raise CutShortError(f"is not complete, valid JSON ({fault}). Mend it or copy it again.") from None


def _batches(entries: Iterable[Entry], name: str) -> Iterator[Messages]:
    remaining = iter(entries)
    while True:
        bodies = Bodies()
        known: dict[int, Transport] = {}
        size = 0
        for body, transport in remaining:
            if transport:
                known[len(bodies)] = transport
            size += bodies.append(body)
            if size >= BATCH_BYTES or len(bodies.tails) == BATCH_BODIES:
                break
        if not bodies:
            return
        transports = [known.get(index, Transport()) for index in range(len(bodies))] if known else None
        yield Messages(bodies, Origin.FILE, name, transports)
