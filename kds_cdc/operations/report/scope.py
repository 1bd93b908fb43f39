"""Which stores a report covers."""

from collections.abc import Collection
from typing import NamedTuple

from kds_cdc.backends.state import State
from kds_cdc.errors import InputError


class Scope(NamedTuple):
    tenant_ids: Collection[str] | None = None
    """None for the whole installation."""
    title: str = ""


EVERY_STORE = Scope()


def choose(state: State, names: Collection[str], company: str | None, region: str | None) -> Scope:
    """The stores that meet every condition given. A region matches in any letter case."""
    if not names and company is None and region is None:
        return EVERY_STORE
    chosen = state.tenants.chosen(names, company)
    if region is not None:
        details = state.tenants.details()
        regions = {one: own for one in chosen if (own := details[one].region)}
        chosen = [one for one, own in regions.items() if own.casefold() == region.strip().casefold()]
        if not chosen:
            known = ", ".join(sorted(set(regions.values()))[:20])
            advice = (
                f"Their regions are: {known}." if known else "Give the tenant sheet a region column, and import it."
            )
            raise InputError(f"None of the stores is in the region {region[:80]!r}. {advice}")
        region = regions[chosen[0]]
    return Scope(chosen, ", ".join(filter(None, [company, region])))
