"""Erasing a person. The decision is landed first, so that it outlives the state store and any interruption."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from kds_cdc.backends import Backends
from kds_cdc.catalog.batches import Failures, Observer
from kds_cdc.catalog.decisions import Decision
from kds_cdc.catalog.entities import MAX_GUID_LENGTH
from kds_cdc.errors import InputError
from kds_cdc.kitchen.entities import CUSTOMERS
from kds_cdc.operations.common import decisions
from kds_cdc.operations.common.leases import MAINTENANCE, holding
from kds_cdc.operations.privacy import search
from kds_cdc.operations.privacy.completion import Completion
from kds_cdc.operations.privacy.contacts import Contacts
from kds_cdc.operations.privacy.search import Found
from kds_cdc.support.erased_rows import ErasedRows, label


def plan(
    backends: Backends, guids: Collection[str], contacts: Sequence[str] = (), *, even_if_unknown: bool = False
) -> Found:
    """Find the rows of the customers with these guids or contacts. It changes nothing."""
    customers = {guid.strip().lower() for guid in guids}
    if not all(0 < len(guid) <= MAX_GUID_LENGTH and guid.isprintable() for guid in customers):
        raise InputError(f"A customer's guid has 1 to {MAX_GUID_LENGTH} printable characters.")
    # Guids are recorded for ever, so an e-mail address must not pass for one.
    if any("@" in guid for guid in customers):
        raise InputError("That is not a guid. Give an e-mail address on standard input, with --contacts.")
    with holding(backends, MAINTENANCE):  # compaction would move objects from under the search
        known = search.by_contact(backends, Contacts(contacts)) if contacts else {}
        if contacts and not (known or customers or even_if_unknown):
            raise InputError(
                "No row has any of those contacts, so nothing was erased. If an erasure by them was interrupted,"
                " `kds-cdc housekeeping --only erasures` finishes it. To take them out of messages that are not loaded,"
                " such as those of a table that is not declared, give --even-if-unknown."
            )
        found = search.linked(backends, known | {label(CUSTOMERS): customers | known.get(label(CUSTOMERS), set())})
    found.contacts.update(contacts)
    if not even_if_unknown and (unknown := customers - found.seen - ErasedRows(backends).keys(CUSTOMERS)):
        raise InputError(
            f"No row has the customer guid {min(unknown)}, so nothing was erased. Check it, dashes included. To erase a"
            " customer whose rows are yet to come, give --even-if-unknown."
        )
    return found


def plan_again(backends: Backends) -> Found:
    """Find the rows of every erasure so far, under the present table declarations."""
    if not (known := backends.state.decisions.erased()):
        raise InputError("No customer has been erased, so there is nothing to apply again.")
    with holding(backends, MAINTENANCE):
        return replace(search.linked(backends, known), is_everywhere=True)


def erase(backends: Backends, found: Found, observer: Observer, reason: str | None = None) -> Failures:
    """Returns the tenants that failed. They hold the values until housekeeping or another erasure reaches them."""
    rows = {label(entity): sorted(own) for entity, own in found.rows.items()}
    decision = Decision(action="erase", subjects=sum(map(len, rows.values())), reason=reason, erased_rows=rows)
    with holding(backends, MAINTENANCE) as lease:
        Completion(backends, lease, observer).run()  # finishes earlier decisions, which the run below would skip
        observer([decisions.record(backends, decision)])
        return Completion(backends, lease, observer).run(found)
