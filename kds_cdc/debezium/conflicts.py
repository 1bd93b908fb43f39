"""The order of a row's versions when the evidence conflicts. It is a function of the set of messages.

1. A message that the connector sent again counts at its first sending.
2. Changes that share a position are chained by their row images.
3. Of the versions that no other plainly follows, one that another continues cannot be the latest.
4. Among the rest, the majority of position and clocks decides. If it goes round in a circle, the last sent wins.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby, pairwise

from kds_cdc.debezium.events import CREATE, DELETE, SNAPSHOT
from kds_cdc.debezium.order import JITTER_MS
from kds_cdc.debezium.versions import Image, Version

RESTART_NS = 10 * 10**9
"""Debezium waits this long before it restarts, while a transaction's events leave one right after the other."""
_CONTENDERS = 32
"""The latest version is sought among this many by sending and by position, so a busy row costs no more than others."""


def newest_first(messages: Iterable[Version]) -> Iterator[Version]:
    """Each distinct version of one row, as the message that first sent it."""
    groups = {_as_one(changes): changes for changes in map(_chained, _by_position(messages))}
    by_sending = sorted(groups, key=lambda one: (not one.is_history, one.emitted_ns, one.coordinates, one.images or 0))
    by_position = sorted(by_sending, key=lambda one: one.coordinates)

    def take_latest() -> Version | None:
        if not by_sending:
            return None
        latest = _latest(list(dict.fromkeys([*by_position[-_CONTENDERS:], *by_sending[-_CONTENDERS:]])))
        for remaining in (by_sending, by_position):
            del remaining[next(n for n in reversed(range(len(remaining))) if remaining[n] is latest)]
        return latest

    for group, previous in pairwise(chain(iter(take_latest, None), [None])):
        assert group
        yield from reversed(_chained(groups[group], previous))


def _latest(contenders: Sequence[Version]) -> Version:
    unbeaten: list[Version] = []
    for version in contenders:
        if not any(other.is_plainly_after(version) for other in unbeaten):
            unbeaten = [*(other for other in unbeaten if not version.is_plainly_after(other)), version]
    if len(unbeaten) > 1:
        unbeaten = [version for version in unbeaten if not _is_continued(version, contenders)] or unbeaten
    if len(unbeaten) > 1:
        unbeaten = [version for version in unbeaten if not _is_outvoted(version, contenders)] or unbeaten
    return max(unbeaten, key=lambda version: (version.emitted_ns, version.coordinates, version.rank_in_position))


def _is_outvoted(version: Version, contenders: Sequence[Version]) -> bool:
    return any(other.is_likely_after(version) for other in contenders if other is not version)


def _is_continued(version: Version, contenders: Sequence[Version]) -> bool:
    """A row can return to earlier values, so a change that likely follows another such version proves nothing."""
    return not version.is_history and any(
        not any(
            change.continues(other) and change.is_likely_after(other)
            for other in contenders
            if other not in (version, change)
        )
        for change in contenders
        if change is not version and change.continues(version) and _can_follow(change, version)
    )


def _can_follow(change: Version, version: Version) -> bool:
    """A create need not follow anything. A snapshot after a restore shows what a lost change once started from."""
    was_lost = version.op == SNAPSHOT and 0 < change.emitted_ns < version.emitted_ns - JITTER_MS * 10**6
    return change.op != CREATE and not was_lost and not version.is_plainly_after(change)


def _by_position(messages: Iterable[Version]) -> Iterator[list[Version]]:
    """The distinct changes at each position, in the order of their first sending."""
    positions: dict[Hashable, list[Version]] = defaultdict(list)
    first_file: dict[Hashable, str | None] = {}
    for one in sorted(messages, key=lambda one: (one.rank_in_position, one.coordinates, one.made_ms)):
        # After a failover, the new server's binlog has the same transaction at other coordinates.
        transaction = (one.gtid_source, one.gtid_number, one.op, one.images)
        if one.gtid_source is None or first_file.setdefault(transaction, one.file) == one.file:
            positions[one.coordinates if one.place >= 0 else (one.baseline, one.made_ms)].append(one)
    for sent in positions.values():
        yield from map(_without_repeats, _transactions(sent))


def _transactions(sent: Sequence[Version]) -> Iterable[list[Version]]:
    """A failover or a restore can use a position again, and other versions then lie between its two changes."""
    transactions: dict[Hashable, list[Version]] = defaultdict(list)
    for one in sent:
        transactions[one.op == SNAPSHOT, one.server_id or 0, one.made_ms].append(one)
    return transactions.values()


def _without_repeats(messages: Sequence[Version]) -> list[Version]:
    """Each sending adds what the earlier ones had not got to."""
    changes: list[Version] = []
    for sending in _sendings(messages):
        known = list(map(_content, changes))
        if list(map(_content, sending[: len(known)])) == known:
            changes += sending[len(known) :]
        else:
            seen = set(known)
            changes += [one for one in sending if _content(one) not in seen or one.baseline]
    return changes


def _sendings(messages: Sequence[Version]) -> Iterator[list[Version]]:
    """A transaction that sets a value to 1, 0 and 1 again sends one event twice, and so does a restarted connector.

    The queue can also deliver a message twice, and the connector can send several within one tick of its clock.
    """
    sending: list[Version] = []
    seen: set[Hashable] = set()
    last_ns = messages[0].emitted_ns
    for emitted_ns, at_once in groupby(messages, lambda one: one.emitted_ns):
        if emitted_ns - last_ns >= RESTART_NS:
            yield sending
            sending, seen = [], set()
        for one in _chained([next(copies) for _, copies in groupby(at_once, _content)]):
            if _content(one) not in seen or one.baseline or one.continues(sending[-1]):
                sending.append(one)
                seen.add(_content(one))
        last_ns = emitted_ns
    yield sending


def _content(version: Version) -> Hashable:
    return version.op, version.row, version.images


def _chained(changes: list[Version], previous: Version | None = None) -> list[Version]:
    """Changes of one position, so that each starts from the one before. If no order does that, they stay as sent."""
    if len(changes) < 2 or any(one.baseline or one.op == SNAPSHOT for one in changes):
        return changes
    surplus = Counter(map(_start, changes))
    surplus.subtract(map(_end, changes))
    firsts = [one for one in changes if surplus[_start(one)] > 0]
    if not firsts and previous and len({(one.emitted_ns, one.row) for one in changes}) < len(changes):
        firsts = [one for one in changes if one.continues(previous)]  # they end where they began, so any could lead
    path = _path(changes, (firsts or changes)[0])
    is_whole = len(path) == len(changes) and all(_end(one) == _start(after) for one, after in pairwise(path))
    return path if is_whole else changes


def _path(changes: Sequence[Version], first: Version) -> list[Version]:
    """Hierholzer's walk, which uses each change once where that is possible, and the earliest sent where it can."""
    leaving = defaultdict(list)
    for change in reversed(changes):
        if change is not first:
            leaving[_start(change)].append(change)
    walk, path = [first], []
    while walk:
        if onward := leaving[_end(walk[-1])]:
            walk.append(onward.pop())
        else:
            path.append(walk.pop())
    return path[::-1]


def _start(change: Version) -> Hashable:
    return None if change.op == CREATE else _state(change.before, change)


def _end(change: Version) -> Hashable:
    return None if change.op == DELETE else _state(change.after, change)


def _state(image: Image | None, change: Version) -> Hashable:
    """An image that is missing equals no other."""
    return frozenset(image.items()) if image else change


def _as_one(changes: Sequence[Version]) -> Version:
    """The changes of one position, as a single change from the first one's start to the last one's end."""
    first, last = changes[0], changes[-1]
    if first is last:
        return last
    numbered = next((one for one in changes if one.gtid_source), last)
    return replace(
        last,
        op=CREATE if first.op == CREATE and last.op != DELETE else last.op,
        before=first.before,
        made_ms=max(one.made_ms for one in changes),
        emitted_ns=max(one.emitted_ns for one in changes),
        gtid_source=numbered.gtid_source,
        gtid_number=numbered.gtid_number,
    )
