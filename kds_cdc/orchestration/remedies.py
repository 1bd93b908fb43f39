"""Turns the command that a finding or a check advises into a link to the job that does the same."""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any
from urllib.parse import quote, urlencode

_JOBS = "/locations/kds_cdc.definitions/jobs"
_COMMAND = re.compile(r"kds-cdc ([^`]+)")


def launch_link(advice: str, stores: Sequence[str] = ()) -> str:
    """A Markdown link to the launchpad, filled in for the first command in `advice` that has a job, or else "".

    `stores` take the place of STORE_GUID in the command.
    """
    for command in _COMMAND.findall(advice):
        if found := _job(command.split(), stores):
            job, ops = found
            query = urlencode({"config": json.dumps({"ops": ops})}, quote_via=quote)
            return f"[Launch {job}]({_JOBS}/{job}/playground{f'/setup?{query}' if ops else ''})"
    return ""


def _job(words: list[str], stores: Sequence[str]) -> tuple[str, dict[str, Any]] | None:
    def values(option: str) -> list[str]:
        return [value for name, value in pairwise(words) if name == option]

    def tenants() -> Iterator[str]:
        for given in values("--tenant"):
            yield from stores if given == "STORE_GUID" and stores else [given]

    match words:
        case ["run"]:
            return "sweep", {}
        case ["verify"]:
            return "verify", {}
        case ["erase", "--again"]:
            return "erase_again", {}
        case ["replay", *_] if values("--from"):
            return "replay", {"replay_layers": {"config": {"source": values("--from")[0], "tenants": [*tenants()]}}}
        case ["quarantine", "redrive", *_]:
            return "redrive", {"redrive_messages": {"config": {"causes": values("--cause")}}}
        case ["tenants", "resume", *named]:
            return "resume", {"resume_tenants": {"config": {"tenants": [*stores] or named}}}
        case ["tenants", "move", tenant, "--company", company, "--database", database]:
            return "move", {"move_tenant": {"config": {"tenant": tenant, "company": company, "database": database}}}
        case ["housekeeping", *_]:
            return "housekeeping", {"tidy": {"config": {"tasks": values("--only")}}}
    return None
