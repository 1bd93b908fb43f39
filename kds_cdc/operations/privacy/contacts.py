"""Phone numbers and e-mail addresses, however a person or a till has typed them. They are never stored or shown."""

import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import phonenumbers
import polars as pl

from kds_cdc.errors import InputError

MAX_CONTACTS = 1_000
_MIN_DIGITS, _NATIONAL_DIGITS, _MAX_DIGITS = 7, 10, 17
_SEPARATOR = r"[\s().\-/\u2010-\u2015]"
_GAP = _SEPARATOR + "{0,3}"
_PHONE = re.compile(rf"(?:tel:)?\(?\+?(?:{_GAP}[0-9]){{{_MIN_DIGITS},{_MAX_DIGITS}}}")
_EMAIL = re.compile(r"(?:mailto:)?<?([^\s@<>,;]+@[^\s@<>,;]+\.[^\s@<>,;]+)>?")
_PHONE_COLUMN = re.compile(r"phone|mobile|fax|(?<![a-z])(?:tel|cell)(?![a-z])", re.IGNORECASE)
_CLEARLY_A_PHONE = re.compile(r"[+(]|tel:|(?:1[ .-])?\d{3}[ .-]\d{3}[ .-]\d{4}$")
_IGNORED_CHARACTERS = rf"\\(?:u20[0-2][0-9a-fA-F]|u00[aA]0|[nrt])?|{_SEPARATOR}"
"""Separators, also as JSON escapes them. They are taken out of a text before the quick search."""


class Contacts:
    def __init__(self, texts: Iterable[str] = ()) -> None:
        """A text that is neither a phone number nor an e-mail address is left out."""
        self._matchers = set(filter(None, map(_matcher, texts)))

    def may_be_in(self, texts: pl.Series) -> pl.Series:
        """A quick search of many texts or JSON bodies. It finds each that holds a contact, and a few others."""
        if not (cores := [core for core, _ in self._matchers]):
            return pl.repeat(False, texts.len(), eager=True)
        return texts.str.replace_all(_IGNORED_CHARACTERS, "").str.contains_any(cores, ascii_case_insensitive=True)

    def is_in(self, text: str) -> bool:
        bare = re.sub(_IGNORED_CHARACTERS, "", text).lower()
        return any(core in bare and re.search(whole, text, re.IGNORECASE) for core, whole in self._matchers)


def is_contact(column: str, value: str) -> bool:
    """Whether a value is surely a contact. Times, dates, ids and postcodes can look like phone numbers."""
    return bool(_matcher(value) and ("@" in value or _PHONE_COLUMN.search(column) or _CLEARLY_A_PHONE.match(value)))


def read(text: str) -> list[str]:
    """The contacts in a text that has one on each line. An error gives the line's number, and never its text."""
    lines = [(number, line) for number, line in enumerate(map(_plain, text.splitlines()), 1) if line]
    if not 0 < len(lines) <= MAX_CONTACTS:
        raise InputError(f"Give 1 to {MAX_CONTACTS:,} phone numbers or e-mail addresses on standard input, one a line.")
    if wrong := [number for number, line in lines if not _matcher(line)]:
        raise InputError(
            f"Line {wrong[0]} is neither one e-mail address nor one phone number of {_MIN_DIGITS} digits or more."
        )
    return [line for _, line in lines]


def _plain(text: str) -> str:
    """Copying from a document or a phone brings invisible marks and quotes along."""
    visible = (letter for letter in unicodedata.normalize("NFKC", text) if unicodedata.category(letter) != "Cf")
    return "".join(visible).strip().strip("\"'").strip()


def _matcher(text: str) -> tuple[str, str] | None:
    """The core of a contact, which all its spellings contain, and a regular expression for the whole of any of them.

    None if the text is no contact. A phone number matches with any country code.
    """
    if email := _EMAIL.fullmatch(text):
        never_escaped = max(re.split(r"[^\w@.+-]", email[1], flags=re.ASCII), key=len)
        whole = rf"(?<![\w.+-])(?<!\w'){re.escape(email[1])}(?![\w-]|\.\w)"
        return re.sub(_IGNORED_CHARACTERS, "", never_escaped).lower(), whole
    if not _PHONE.fullmatch(text):
        return None
    digits = re.sub(r"\D", "", text)
    if "+" in text or digits.startswith("00"):
        with suppress(phonenumbers.NumberParseException):
            digits = str(phonenumbers.parse("+" + digits.lstrip("0")).national_number)
    digits = digits.lstrip("0")[-_NATIONAL_DIGITS:]
    if len(digits) < _MIN_DIGITS:
        return None
    country = rf"(?:\+|00){_GAP}\d{{1,3}}{_GAP}" + (r"|\d{1,2}" + _GAP if len(digits) == _NATIONAL_DIGITS else "")
    start = rf"(?<![\w+])(?<!\d[\s.\-)])(?<!\d\)\s)(?:{country})?(?:0{_GAP})?"
    return digits, start + _GAP.join(digits) + r"(?!\d)"
