"""Recording an operator's decision."""

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Batch
from kds_cdc.catalog.decisions import Decision


def record(backends: Backends, decision: Decision) -> Batch:
    """Land a decision, and apply it to the state store at once. Returns its landing batch.

    Promotion would apply it too, but only after it had taken any released messages that the decision concerns.
    """
    from kds_cdc.layers.landing_raw import landing  # it imports Polars, which `quarantine list` does without

    landed = landing.decide(backends, decision)
    backends.state.obey(landed.id, decision)
    return landed
