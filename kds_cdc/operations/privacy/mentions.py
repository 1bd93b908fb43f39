"""Finds guids in the text of messages that no declaration describes, to tell whom they are about."""

from collections.abc import Collection

import polars as pl

from kds_cdc.catalog.messages import IGNORED_CAUSES

_HARMLESS = [cause.value for cause in IGNORED_CAUSES]
IS_NO_ROW = pl.col("key").is_null() & ~pl.col("cause").is_in(_HARMLESS).fill_null(True) & (pl.col("size") > 0)
"""A message of a table that is not declared, or one that could not be read."""
_DISTINCTIVE_LENGTH = 16
"""A shorter guid turns up in any message by chance, so it counts only in a column that is named for it."""


def text_of_bodies(messages: pl.DataFrame) -> pl.Series:
    try:
        return messages["tail"].cast(pl.String)
    except pl.exceptions.ComputeError:
        return pl.Series([tail.decode(errors="replace") for tail in messages["tail"]])


def names(text: pl.Series, kind: str, guids: Collection[str]) -> pl.Series:
    """Whether each body names one of these. `kind` is a word such as `customer`."""
    distinctive = [guid for guid in guids if len(guid) >= _DISTINCTIVE_LENGTH]
    found = text.str.contains_any(distinctive or ["\0\0"], ascii_case_insensitive=True)
    if short := list(set(guids).difference(distinctive)):
        members = text.str.to_lowercase().str.extract_all(rf'"(?:[^"]*{kind}[^"]*id|guid)"\s*:\s*(?:"[^"]+"|\d+)')
        found |= members.list.eval(pl.element().str.extract(r'"\s*:\s*"?([^"]+)"?$').is_in(short)).list.any()
    return found
