"""Cutting sorted rows into a file for each group, which is what a sweep over many tenants mostly does."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import polars as pl

WORKERS = min(pl.thread_pool_size(), 2)


class Run(NamedTuple):
    values: tuple[Any, ...]
    start: int
    rows: int


class File(NamedTuple):
    values: tuple[Any, ...]
    """What its rows have in common."""
    rows: int
    data: bytes


def starts(by: Sequence[str]) -> pl.Expr:
    return pl.any_horizontal(pl.col(name).ne_missing(pl.col(name).shift()) for name in by)


def runs_of(rows: pl.DataFrame, by: Sequence[str]) -> list[Run]:
    firsts = rows.select(*by, _start=pl.int_range(pl.len())).filter(starts(by))
    bounds = pairwise([*firsts["_start"].to_list(), rows.height])
    return [
        Run(values, start, end - start) for values, (start, end) in zip(firsts.select(by).rows(), bounds, strict=True)
    ]
