"""Writing a pass's tenant RAW files to the lake."""

from collections.abc import Iterable, Mapping, Sequence

from kds_cdc.backends.objects import ObjectStore
from kds_cdc.model.batches import Batch


def put(store: ObjectStore, shares: Iterable[Mapping[str, bytes]], batches: Sequence[Batch]) -> None:
    """Each share has files by key, which their batch's `objects` already names."""
    for objects in shares:
        store.put(objects)
