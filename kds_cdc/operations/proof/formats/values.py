"""An extract's text as typed values, and the type to give a column that the feed has not shown yet."""

from dataclasses import dataclass

import polars as pl

from kds_cdc.catalog import column_types as types
from kds_cdc.catalog.column_types import ColumnType, Kind
from kds_cdc.debezium import frames
from kds_cdc.operations.proof.formats.form import NULL_SPELLINGS

_ZERO_DATE = r"^0000-00-00"
_INSTANT = r"^(\d{4}-\d\d-\d\d)(?:[T ](\d\d?:\d\d)(:\d\d(?:\.\d{1,9})?)? ?(?:Z|UTC|([+-]\d\d):?(\d\d)?)?)?$"
_LOCAL_DATE = r"^(\d\d?)([./-])(\d\d?)[./-](\d{4})(.*)$"
_SLASHED_DATE = r"^(\d{4})/(\d\d)/(\d\d)"
_NUMBER = r"^-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?$"
_GROUPED = r"^-?[1-9]\d{0,2},\d{3}$"
_WHOLE = {Kind.BOOLEAN, Kind.INTEGER, Kind.BIGINT}


@dataclass(frozen=True)
class Spelling:
    """How one file writes numbers and dates."""

    decimal_comma: bool = False
    date_order: str | None = None

    def plain(self, text: pl.Series) -> pl.Series:
        """The values of a column that is not text, in one spelling. What stands for no value becomes NULL."""
        frame, value = (
            text.str.strip_chars().str.replace(_SLASHED_DATE, "${1}-${2}-${3}").to_frame("value"),
            pl.col("value"),
        )
        flag = value.str.to_lowercase().replace_strict({"true": "1", "false": "0"}, default=value)
        frame = frame.select(value=pl.when(~value.is_in(NULL_SPELLINGS) & ~value.str.contains(_ZERO_DATE)).then(flag))
        if self.decimal_comma:
            pointed = value.str.replace(r"^(-?\d+),(\d+)$", "${1}.${2}")
            frame = frame.select(value=pl.when(value.str.contains(_GROUPED)).then(value).otherwise(pointed))
        if frame["value"].str.contains(_LOCAL_DATE).any():
            first, mark, second, year, rest = (value.str.extract(_LOCAL_DATE, group) for group in range(1, 6))
            day, month = (second, first) if self.date_order == "mdy" else (first, second)
            is_clear = (mark == ".") | pl.lit(self.date_order is not None)
            iso = pl.when(is_clear).then(pl.format("{}-{}-{}{}", year, month.str.zfill(2), day.str.zfill(2), rest))
            frame = frame.select(value=pl.coalesce(iso, value))
        return frame["value"].alias(text.name)

    def typed(self, text: pl.Series, type_: ColumnType) -> tuple[pl.Series, pl.Series]:
        """The values, and which of them the type cannot hold exactly. Those are NULL."""
        if type_.kind in (Kind.TEXT, Kind.UNKNOWN):
            return text, pl.repeat(False, text.len(), eager=True)
        if type_.kind in (Kind.INTEGER, Kind.BIGINT):
            values = text.cast(frames.dtype(type_), strict=False)
            if values.null_count() == text.null_count():
                return values, pl.repeat(False, text.len(), eager=True)
        plain = self.plain(text)
        values = plain.to_frame("value").select(_read(pl.col("value"), type_)).to_series().alias(text.name)
        return values, values.is_null() & plain.is_not_null()

    def inferred(self, text: pl.Series, *, is_string: bool) -> ColumnType:
        """The narrowest type that keeps every value, so that the feed's own type can only widen it.

        A column is numeric only if its numbers convert back to the same text, in case the feed later says it is text.
        """
        if (text := text.drop_nulls().unique()).is_empty():
            return types.UNKNOWN
        if text.is_in(NULL_SPELLINGS).any() or not text.head(1).str.contains(r"^-?\d").all():
            return types.TEXT
        plain = self.plain(text).drop_nulls()
        if plain.is_empty():
            return types.UNKNOWN
        if plain.str.contains(_LOCAL_DATE).all() or plain.str.contains(_INSTANT).all():
            return types.TIMESTAMP if plain.str.contains(":").any() else types.DATE
        if not plain.str.contains(_NUMBER).all():
            return types.DOUBLE if self.decimal_comma and _are_grouped_numbers(plain) else types.TEXT
        if plain.str.contains("[eE]").any():
            return types.TEXT if is_string else types.DOUBLE
        scales = plain.str.extract(r"\.(\d+)").str.len_bytes().fill_null(0)
        if scales.n_unique() > 1 and plain.str.contains(r"\.\d+0$").any():
            return types.TEXT
        exact = _exact(plain)
        if is_string:
            return exact if (scales > 0).all() and scales.n_unique() == 1 else types.TEXT
        return (
            types.DOUBLE if exact.scale and exact.precision > types.DOUBLE_DIGITS and scales.n_unique() > 1 else exact
        )

    def widened(self, text: pl.Series, known: ColumnType) -> ColumnType:
        """`known`, made wider if the source has lengthened the column. A value of another kind does not widen it."""
        _, is_unfit = self.typed(text, known)
        unfit = self.plain(text.filter(is_unfit))
        if unfit.is_empty():
            return known
        if known.kind is Kind.DATE:
            return types.TIMESTAMP if unfit.str.contains(_INSTANT).all() and unfit.str.contains(":").all() else known
        is_longer = unfit.str.contains(r"^-?\d+$" if known.kind in _WHOLE else r"^-?\d+(\.\d+)?$").all()
        wider = known.widen(_exact(unfit)) if known.is_number and is_longer else known
        return wider if wider.is_number else known


def why_unfit(value: str, type_: ColumnType) -> str:
    """Why a value does not fit the type, and what to do. Only its pattern is shown, since it may be personal."""
    pattern = pl.Series([value[:40]]).str.replace_all(r"\d", "9").str.replace_all(r"\p{L}", "a").item()
    cell = pl.Series([value.strip()])
    if cell.str.contains(_LOCAL_DATE).item():
        return (
            f"a date like {pattern} can have the day or the month first. Give --date-order dmy or mdy, whichever it is"
        )
    if cell.str.contains(r"^-?\d[.,]?\d*E\+\d+$").item():
        return f"a spreadsheet has rounded a number to {pattern}. Extract the table again"
    if type_.is_number and cell.str.contains(r"^-?\d{1,3}([., ']\d{3})+([.,]\d+)?$|^-?\d+,\d+$").item():
        return f"in {pattern} the marks may be decimal or thousands marks. Write numbers like 1234.5"
    return f"{pattern} is no {type_}. Correct the extract or, if the type is wrong, declare it in column_types"


def _are_grouped_numbers(plain: pl.Series) -> bool:
    return bool((plain.str.contains(_NUMBER) | plain.str.contains(_GROUPED)).all())


def _exact(numbers: pl.Series) -> ColumnType:
    whole, scale = (max(numbers.str.extract(part).str.len_bytes().fill_null(0)) for part in (r"(\d+)", r"\.(\d+)"))
    for type_ in () if scale else (types.INTEGER, types.BIGINT):
        if not numbers.cast(frames.dtype(type_), strict=False).has_nulls():
            return type_
    return types.decimal(whole + scale, scale)


def _read(value: pl.Expr, type_: ColumnType) -> pl.Expr:
    if type_.kind is Kind.DOUBLE:
        number = value.cast(pl.Float64, strict=False)
        return pl.when(number.is_finite()).then(number)
    if type_.is_number:
        # Polars would round. "1.000" is one or a thousand, so a whole number may have only one or two zeros.
        zeros = r"(\.00?)?" if type_.kind in _WHOLE else rf"(\.\d{{0,{type_.scale}}}0*)?"
        exact = pl.when(value.str.contains(rf"^[+-]?\d+{zeros}$")).then(value)
        if type_.kind is Kind.BOOLEAN:
            return exact.cast(pl.Float64).replace_strict({0.0: False, 1.0: True}, default=None, return_dtype=pl.Boolean)
        digits = exact.str.replace(r"\.0+$", "") if type_.kind in _WHOLE else exact
        return digits.cast(frames.dtype(type_), strict=False)
    parts = value.str.extract_groups(_INSTANT).struct
    day, clock, seconds, hours, minutes = (parts.field(str(group)) for group in range(1, 6))
    spelled = pl.format("{} {}{}", day, clock.fill_null("00:00").str.zfill(5), seconds.fill_null(":00"))
    ahead = hours.cast(pl.Int64) * 60 + (hours.str.head(1) + minutes.fill_null("0")).cast(pl.Int64)
    moment = spelled.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="us", strict=False)
    moment = pl.when(moment.dt.year() > 0).then(moment - pl.duration(minutes=ahead.fill_null(0)))
    return (
        moment if type_.kind is Kind.TIMESTAMP else pl.when(moment == moment.dt.truncate("1d")).then(moment.dt.date())
    )
