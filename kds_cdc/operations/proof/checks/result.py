"""What a check gives."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

MAX_NAMED = 20


class Fault(NamedTuple):
    """It names rows, and never quotes one."""

    tenant_id: str | None
    where: str
    what: str


@dataclass
class Findings:
    checked: int = 0
    faults: int = 0
    named: list[Fault] = field(default_factory=list)
    """The first few."""

    def add(self, faults: Iterable[Fault]) -> None:
        remaining = iter(faults)
        first = list(islice(remaining, MAX_NAMED - len(self.named)))
        self.named += first
        self.faults += len(first) + sum(1 for _ in remaining)
