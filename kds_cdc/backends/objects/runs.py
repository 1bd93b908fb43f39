"""Cutting sorted rows into a file for each group, which is what a sweep over many tenants mostly does."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, pairwise
from typing import Any, NamedTuple

import polars as pl

WORKERS = min(pl.thread_pool_size(), 8)
_STRETCHES_PER_WORKER = 4


class Run(NamedTuple):
    values: tuple[Any, ...]
    start: int
    rows: int


class File(NamedTuple):
    values: tuple[Any, ...]
    """What its rows have in common."""
    rows: int
    data: bytes


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Each thread takes a long stretch of the items, so that a small file does not pay for a future of its own."""
    if WORKERS == 1 or len(items) <= 1:
        return list(map(function, items))
    step = -(-len(items) // (_STRETCHES_PER_WORKER * WORKERS))
    with ThreadPoolExecutor(WORKERS) as pool:
        stretches = pool.map(lambda start: list(map(function, items[start : start + step])), range(0, len(items), step))
        return list(chain.from_iterable(stretches))


def by_size[T](items: Iterable[T], size: Callable[[T], int], cap: int) -> list[list[T]]:
    """Consecutive pieces of about `cap` in size."""
    pieces: dict[int, list[T]] = {}
    total = 0
    for item in items:
        pieces.setdefault(total // cap, []).append(item)
        total += size(item)
    return list(pieces.values())


def starts(by: Sequence[str]) -> pl.Expr:
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in by)


def runs_of(rows: pl.DataFrame, by: Sequence[str]) -> list[Run]:
    firsts = rows.select(*by, _start=pl.int_range(pl.len())).filter(starts(by))
    bounds = pairwise([*firsts["_start"].to_list(), rows.height])
    return [
        Run(values, start, end - start) for values, (start, end) in zip(firsts.select(by).rows(), bounds, strict=True)
    ]
