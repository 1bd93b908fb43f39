"""The findings of `kds-cdc status`, as the verdict of an asset check."""

import re
from collections.abc import Sequence
from typing import Any

import dagster as dg

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Layer
from kds_cdc.catalog.messages import Outcome
from kds_cdc.errors import describe
from kds_cdc.operations.health.findings import Finding, Level, unreadable
from kds_cdc.operations.health.status import status
from kds_cdc.orchestration.internals import last_verdict
from kds_cdc.orchestration.remedies import launch_link

STATUS_CHECK = dg.AssetCheckSpec(
    "status",
    asset=Layer.EXPORT.value,
    description="Nothing keeps a message from the export: `kds-cdc status` has no warning.",
)
MAX_LISTED = 20


def verdict(backends: Backends) -> dg.AssetCheckResult:
    """The metadata is plain text, since a store's name is the user's own, and the UI would render Markdown."""
    try:
        found, labels = status(backends).findings, backends.state.tenants.labels()
    except Exception as error:  # otherwise the UI would go on showing the last verdict
        found, labels = [unreadable(describe(error))], {}
    metadata: dict[str, Any] = {}
    for finding in found:
        facts = {
            finding.level.value: finding.text,
            "count": finding.count,
            "causes": _listed(finding.causes),
            "stores": _listed([labels.get(store, store) for store in finding.stores]),
            "remedy": finding.command,
        }
        metadata |= {f"{finding.identity} {name}": fact for name, fact in facts.items() if fact is not None}
    faults = [finding for finding in found if finding.level is not Level.OK]
    is_critical = any(finding.level is Level.CRITICAL for finding in faults)
    return dg.AssetCheckResult(
        passed=not faults,
        asset_key=STATUS_CHECK.asset_key,
        check_name=STATUS_CHECK.name,
        severity=dg.AssetCheckSeverity.ERROR if is_critical else dg.AssetCheckSeverity.WARN,
        description="\n".join(map(_headline, found)) or None,
        metadata=metadata,
    )


def show_findings(backends: Backends, instance: dg.DagsterInstance) -> None:
    """Record the verdict, unless the UI already shows the same one."""
    new, old = verdict(backends), last_verdict(instance, STATUS_CHECK.key)
    if not old or (old.description, dict(old.metadata)) != (new.description, dict(new.metadata)):
        facts = {name: getattr(new, name) for name in ("passed", "severity", "description", "metadata")}
        key = STATUS_CHECK.key
        instance.report_runless_asset_event(dg.AssetCheckEvaluation(key.asset_key, key.name, **facts))


def _headline(finding: Finding) -> str:
    identity = re.sub(r"[^\w:.-]", "_", finding.identity)
    return f"- `{identity}`: {finding.level}. {launch_link(_advice(finding), finding.stores[:MAX_LISTED])}"


def _advice(finding: Finding) -> str:
    """The text to make a launch link from. For quarantined messages the link is to a redrive, which follows the fix."""
    if finding.name == Outcome.QUARANTINED:
        return "kds-cdc quarantine redrive" + "".join(f" --cause {cause}" for cause in finding.causes)
    return f"`{finding.command}` {finding.text}"


def _listed(items: Sequence[str]) -> str | None:
    rest = f"; and {len(items) - MAX_LISTED:,} more" if len(items) > MAX_LISTED else ""
    return "; ".join(items[:MAX_LISTED]) + rest or None
