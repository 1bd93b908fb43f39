"""Raw objects that the state store names, and that something else has deleted. For `status`, it imports no Polars."""

from collections.abc import Sequence
from posixpath import dirname
from typing import NamedTuple

import msgspec

from kds_cdc.backends import Backends
from kds_cdc.backends.state.landing import Landed
from kds_cdc.catalog.batches import Batch
from kds_cdc.errors import KdsError
from kds_cdc.support import stored_files

_NOTE = "raw_missing"
_KEYS_REMEMBERED = 1_000
_OLDEST_ON_DISK, _OLDEST_ON_S3 = 200, 1
"""How many of the oldest objects of landing, and as many batches of RAW, `status` looks for."""


class Lost(NamedTuple):
    landing: list[str]
    tenant_raw: list[tuple[str, str]]
    """Each key with its tenant."""

    @property
    def keys(self) -> list[str]:
        return [*self.landing, *(key for _, key in self.tenant_raw)]

    def including(self, other: Lost) -> Lost:
        landing, raw = sorted({*self.landing, *other.landing}), sorted({*self.tenant_raw, *other.tenant_raw})
        return Lost(landing[:_KEYS_REMEMBERED], raw[:_KEYS_REMEMBERED])


def among(backends: Backends, rows: Sequence[Landed], batches: Sequence[Batch]) -> Lost:
    return Lost(sorted({one.key for one in in_landing(backends, rows)}), in_tenant_raw(backends, batches))


def remember(backends: Backends, lost: Lost, *, is_all: bool = False) -> None:
    """Store what a search has found, for `status`. Only a search of everything, `is_all`, replaces earlier results."""
    if is_all and not lost.keys:
        backends.state.notes.remove(_NOTE)
    elif lost.keys:
        backends.state.notes.put(_NOTE, list(lost.including(Lost([], []) if is_all else _remembered(backends))))


def known(backends: Backends) -> Lost:
    """What earlier searches found, and a check of the oldest objects, which a lifecycle rule would delete first."""
    state, remembered = backends.state, _remembered(backends)
    try:
        most = _OLDEST_ON_S3 if backends.lake.is_remote else _OLDEST_ON_DISK
        oldest = among(backends, state.landing.oldest(most), state.batches.kept_raw_after(0, most)[0])
    except KdsError:  # a store that is down has a finding of its own
        return remembered
    return oldest.including(remembered)


def _remembered(backends: Backends) -> Lost:
    lost, removed = msgspec.convert(backends.state.notes.get(_NOTE, [[], []]), Lost), backends.state.tenants.removed()
    return lost._replace(tenant_raw=[one for one in lost.tenant_raw if one[0] not in removed])


def in_landing(backends: Backends, rows: Sequence[Landed]) -> list[Landed]:
    """The rows whose object is missing. Each is read again after the listing, since compaction may have moved it."""
    if not rows:
        return []
    listed = {found.key for found in backends.landing.walk(sorted({f"{dirname(one.key)}/" for one in rows}))}
    absent = {one.id: one.key for one in rows if one.key not in listed}
    return [one for one in backends.state.landing.get(absent) if absent.get(one.id) == one.key] if absent else []


def in_tenant_raw(backends: Backends, batches: Sequence[Batch]) -> list[tuple[str, str]]:
    """The tenant and key of each missing file. Batches are read again afterwards, in case of a move or removal."""
    if not (lacking := list(stored_files.lacking(backends.lake, batches))):
        return []
    tenant_ids = {tenant_id for tenant_id, _ in lacking}
    suspects = [batch for batch in batches if batch.tenant_id in tenant_ids]
    current = backends.state.history.get({batch.id for batch in suspects}, tenant_ids)
    named = {one.link: one.objects for one in current if not one.retired}
    changed = {one.tenant_id for one in suspects if named.get((one.id, str(one.tenant_id))) != one.objects}
    return [(tenant_id, key) for tenant_id, key in lacking if tenant_id not in changed]
