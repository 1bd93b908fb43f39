"""What a check gives."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

MAX_NAMED = 20


class Fault(NamedTuple):
    """A fault may name a row's key and columns, but never its values."""

    tenant_id: str | None
    where: str
    what: str


@dataclass
class Findings:
    checked: int = 0
    faults: int = 0
    named: list[Fault] = field(default_factory=list)
    """The first `MAX_NAMED` faults."""

    def add(self, faults: Iterable[Fault]) -> None:
        remaining = iter(faults)
        first = list(islice(remaining, MAX_NAMED - len(self.named)))
        self.named += first
        self.faults += len(first) + sum(1 for _ in remaining)
