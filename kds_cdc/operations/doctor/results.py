"""The result of one check."""

from dataclasses import dataclass
from enum import StrEnum


class Verdict(StrEnum):
    OK = "ok"
    WARNING = "warning"
    FAILED = "failed"


@dataclass(frozen=True)
class Result:
    check: str
    verdict: Verdict
    detail: str
    fix: str | None = None


def judge(check: str, detail: str, is_sound: bool, otherwise: Verdict, fix: str) -> Result:
    return Result(check, Verdict.OK, detail) if is_sound else Result(check, otherwise, detail, fix)
