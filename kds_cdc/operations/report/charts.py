"""Charts as plain data: labels, and lengths as a share of the axis. The page draws them with HTML and CSS."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import count
from math import ceil

_TICKS = 4
_LABEL_CHARACTERS = 44
"""About how many fit along an axis."""
_TIME_STEPS = (15, 30, 60, 120, 300, 600, 900, 1_800, 3_600, 7_200, 10_800, 21_600, 43_200)


@dataclass(frozen=True)
class Mark:
    label: str
    values: Sequence[float | None]
    """Drawn over each other, the first in front."""
    note: str = ""
    tones: Sequence[str] = ("",)
    """For each value, the CSS class that colours it. The chart's key says what each colour means."""

    @property
    def fills(self) -> list[tuple[float, str]]:
        """Each value that has a length, with its tone, from back to front."""
        return [(value, tone) for value, tone in zip(self.values, self.tones, strict=True) if value][::-1]


@dataclass(frozen=True)
class Chart:
    marks: Sequence[Mark]
    top: float
    ticks: Sequence[float]
    spell: Callable[[float | None], str]
    rule: float | None = None

    def percent(self, value: float | None) -> str:
        return f"{100 * max(value or 0, 0) / self.top:.1f}%"

    @property
    def label_every(self) -> int:
        return ceil(len(self.marks) * max(len(mark.label) for mark in self.marks) / _LABEL_CHARACTERS) or 1


def number(value: float | None) -> str:
    return "\N{EN DASH}" if value is None else f"{value:,.0f}"


def share(value: float | None) -> str:
    """In whole percent, but for a share so near to none or all that it would lose its meaning."""
    return "\N{EN DASH}" if value is None else f"{value:.{int(0 < value < 0.1 or 0.99 < value < 1)}%}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "\N{EN DASH}"
    minutes, rest = divmod(round(abs(seconds)), 60)
    parts = {"h": minutes // 60, "m": minutes % 60} if minutes >= 60 else {"m": minutes, "s": rest}
    return ("-" if seconds < 0 else "") + (" ".join(f"{n:,}{unit}" for unit, n in parts.items() if n) or "0")


def time_step(least: float) -> int:
    """The shortest round length of time that is at least so long."""
    return next((step for step in _TIME_STEPS if step >= least), 86_400 * _count_step(least / 86_400))


def counts(marks: Iterable[Mark]) -> Chart:
    return _chart(list(marks), _count_step, number, None)


def times(marks: Iterable[Mark], target: float | None = None) -> Chart:
    return _chart(list(marks), time_step, duration, target)


def _count_step(least: float) -> int:
    return next(step for power in count() for step in (int(10**power) * n for n in (1, 2, 5)) if step >= least)


def _chart(
    marks: list[Mark], step_of: Callable[[float], int], spell: Callable[[float | None], str], rule: float | None
) -> Chart:
    highest = max(1, rule or 0, *(value or 0 for mark in marks for value in mark.values))
    step = step_of(highest / _TICKS)
    top = ceil(highest / step) * step
    return Chart(marks, top, range(0, top + 1, step), spell, rule)
