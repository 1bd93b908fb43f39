"""Each tenant's checkpoint in each layer: its latest batch, and the source coordinates that it has reached."""

from collections.abc import Collection, Sequence
from datetime import datetime

from sqlalchemy import select

from kds_cdc.backends.state.database import Database
from kds_cdc.backends.state.tables import checkpoints
from kds_cdc.catalog.batches import Batch, Layer

_checkpoint = checkpoints.c


class Checkpoints:
    def __init__(self, database: Database) -> None:
        self._database = database

    def advance(self, finished: Sequence[Batch], moment: datetime) -> None:
        """A replay of older messages leaves the position alone. Newer messages can lower it, as after a failover."""
        layer = finished[0].layer
        own = self._database.among(_checkpoint.tenant_id, (batch.tenant_id for batch in finished))
        query = select(*_checkpoint["tenant_id", "position", "place", "landed_at"])
        previous = {row[0]: row[1:] for row in self._database.rows(query.where(_checkpoint.layer == layer, own))}
        rows = []
        for batch in finished:
            position, place, landed_at = previous.get(batch.tenant_id, (None, -1, datetime.min))
            if batch.last_place is not None and (batch.last_place >= place or batch.landed_at > landed_at):
                position, place, landed_at = batch.last_position, batch.last_place, max(landed_at, batch.landed_at)
            reached = {"position": position, "place": place, "landed_at": landed_at, "finished_at": moment}
            rows.append({"tenant_id": batch.tenant_id, "layer": layer, "batch_id": batch.id, **reached})
        self._database.upsert(checkpoints, rows)

    def tenant_ids(self, layer: Layer) -> list[str]:
        """The tenants that have been through the layer."""
        return self._database.scalars(select(_checkpoint.tenant_id).where(_checkpoint.layer == layer))

    def positions(self, layer: Layer, tenant_ids: Collection[str]) -> dict[str, str | None]:
        """The coordinates that each tenant has reached. One that has not been through the layer is left out."""
        if not tenant_ids:
            return {}
        own = _checkpoint.layer == layer, self._database.among(_checkpoint.tenant_id, tenant_ids)
        return dict(map(tuple, self._database.rows(select(_checkpoint.tenant_id, _checkpoint.position).where(*own))))
