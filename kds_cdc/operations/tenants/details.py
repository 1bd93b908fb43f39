"""A tenant's details, from what a person has typed."""

import re
from collections.abc import Callable
from functools import cache
from zoneinfo import available_timezones

from kds_cdc.catalog.tenants import Details
from kds_cdc.errors import InputError

MAX_NAME_LENGTH = 200

_TIME = re.compile(r"(\d\d?)(?:[:.h](\d\d)(?::00)?)? ?(?:([ap])\.?m\.?)?")


def parse(field: str, text: str) -> str | None:
    """The value of one field of `Details`. An empty text gives the field's default."""
    words = " ".join(text.split())
    return _PARSERS[field](field, words) if words else getattr(Details(), field)


def _name(field: str, text: str) -> str:
    if len(text) > MAX_NAME_LENGTH or re.search(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", text):
        raise InputError(f"{field} must have at most {MAX_NAME_LENGTH} characters, and no control character")
    return text


def _time_zone(field: str, text: str) -> str:
    if not (zone := _zones().get(text.lower().replace(" ", "_"))):
        raise InputError(f"{field} {text[:80]!r} must be an IANA name, such as America/Chicago")
    return zone


@cache
def _zones() -> dict[str, str]:
    return {zone.lower(): zone for zone in available_timezones() - {"localtime"}}


def _time_of_day(field: str, text: str) -> str:
    if match := _TIME.fullmatch(text.lower()):
        hours, minutes, half = int(match[1]), int(match[2] or 0), match[3]
        is_fraction = text.startswith("0.")  # a spreadsheet's time, formatted as a number
        if minutes < 60 and (1 <= hours <= 12 if half else hours < 24) and not is_fraction:
            return f"{hours % 12 + 12 * (half == 'p') if half else hours:02d}:{minutes:02d}"
    raise InputError(f"{field} {text[:80]!r} must be a time of day, such as 04:00")


_PARSERS: dict[str, Callable[[str, str], str]] = {
    "name": _name,
    "region": _name,
    "time_zone": _time_zone,
    "day_starts_at": _time_of_day,
}
FIELDS = tuple(_PARSERS)
