"""Checks that the data is right. They change no data, and nothing waits for their verdict."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from importlib import import_module
from typing import TYPE_CHECKING, Any

from kds_cdc.catalog.batches import Layer
from kds_cdc.errors import UnavailableError, describe
from kds_cdc.operations.proof.checks.result import Fault, Findings

if TYPE_CHECKING:
    from kds_cdc.backends import Backends


@dataclass(frozen=True)
class Check:
    name: str
    module: str
    """The module of `checks`. It is imported only to run the check, since every Dagster run loads `CHECKS`."""
    layer: Layer
    promise: str
    remedy: str

    def run(self, backends: Backends, since: datetime | None = None) -> Verdict:
        """With `since`, older files are not read. A check that cannot finish has failed."""
        function: Callable[[Backends, datetime | None], Findings]
        function = getattr(import_module(f"{__package__}.checks.{self.module}"), self.name)
        try:
            found = function(backends, since)
        except UnavailableError:
            raise
        except Exception as error:
            found = Findings(0, 1, [Fault(None, "the check", f"could not finish: {describe(error)}")])
        named = [fault._asdict() for fault in found.named]
        return Verdict(self.name, not found.faults, found.checked, found.faults, named, self.remedy if named else None)


@dataclass(frozen=True)
class Verdict:
    name: str
    passed: bool
    checked: int
    faults: int
    named: list[dict[str, Any]]
    remedy: str | None


_REBUILD = "Use `kds-cdc replay --from tenant_raw --tenant STORE_GUID`."
CHECKS = (
    Check(
        "outcomes_add_up",
        "flow",
        Layer.LANDING_RAW,
        "Every landed message has exactly one outcome.",
        "Start from an empty state store, import the tenants, and use `kds-cdc replay --from landing`.",
    ),
    Check(
        "raw_objects_exist",
        "raw",
        Layer.LANDING_RAW,
        "Nothing else has deleted an object of landing or tenant RAW.",
        "Put landing objects back from the bucket's versions or a backup. `kds-cdc replay --from landing` then writes"
        " tenant RAW again. To bound them, set raw_days, and give the buckets no rule that expires current objects.",
    ),
    Check(
        "files_are_erased",
        "raw",
        Layer.LANDING_RAW,
        "No object of landing, tenant RAW or the load files has an erased value or a removed store's message.",
        "Use `kds-cdc housekeeping --only erasures` or, after a declaration has changed, `kds-cdc erase --again`.",
    ),
    Check(
        "before_images_follow",
        "before_images",
        Layer.TENANT_RAW,
        "Each change starts from the version before it, so no event between them was lost.",
        "Extract the source's tables and use `kds-cdc reconcile DIR`, which says how to mend any drift. The gap stays"
        " in RAW, so afterwards give `verify` a later --since.",
    ),
    Check("keys_are_unique", "warehouse", Layer.STAGING, "No row is in staging or curated twice.", _REBUILD),
    Check(
        "rows_are_in_their_tenants",
        "warehouse",
        Layer.STAGING,
        "Every row is under its own store, company and database.",
        _REBUILD,
    ),
    Check(
        "erasures_are_applied",
        "warehouse",
        Layer.STAGING,
        "No erased row has a personal value in staging, history or curated.",
        "Use `kds-cdc erase --again`.",
    ),
    Check(
        "export_equals_curated",
        "export",
        Layer.EXPORT,
        "Each exported day has exactly its curated rows.",
        "Use `kds-cdc replay --from curated --tenant STORE_GUID`.",
    ),
    Check(
        "no_tenant_is_stale",
        "flow",
        Layer.EXPORT,
        "What has landed reaches the export in time, for every tenant that is not paused.",
        "`kds-cdc status` says why, and `kds-cdc run` catches up.",
    ),
)
