"""Checks that the state store can answer alone."""

from datetime import datetime

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Layer
from kds_cdc.operations.health.figures import age, behind
from kds_cdc.operations.health.status import default_max_lag
from kds_cdc.operations.proof.checks.result import Fault, Findings


def outcomes_add_up(backends: Backends, since: datetime | None) -> Findings:
    counts = backends.state.outcomes()
    landed = counts.pop("landed")
    faults = [Fault(None, name, f"is counted as {count:,}") for name, count in counts.items() if count < 0]
    if sum(counts.values()) != landed:
        faults.append(Fault(None, "outcomes", f"add up to {sum(counts.values()):,}, but {landed:,} messages landed"))
    in_objects, counted = backends.state.landing.message_totals()
    if in_objects != counted:
        faults.append(Fault(None, "landing", f"has {in_objects:,} messages in its objects, but {counted:,} landed"))
    found = Findings(landed)
    found.add(faults)
    return found


def no_tenant_is_stale(backends: Backends, since: datetime | None) -> Findings:
    """A closed restaurant sends nothing, so it is the age of unfinished work that counts. A pause is deliberate."""
    state, limit = backends.state, default_max_lag(backends.settings)
    found = Findings(len(state.tenants.all()))
    if (oldest := state.landing.backlog().oldest) and age(oldest) > limit:
        found.add([Fault(None, Layer.TENANT_RAW.value, f"lacks messages that landed {age(oldest):,.0f} s ago")])
    found.add(
        Fault(one.tenant_id, one.layer, f"lacks messages that landed {one.lag_seconds:,.0f} s ago ({one.why})")
        for one in behind(state, state.batches.backlog())
        if one.lag_seconds > limit and one.why != "paused"
    )
    return found
