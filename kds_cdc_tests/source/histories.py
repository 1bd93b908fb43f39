"""Draws what can happen to the source's tables, and what its connector then sends."""

from copy import deepcopy
from typing import NamedTuple

from kds_cdc_tests.source.binlog import Binlog, encode

MAPPED = {"s0": "north", "s1": "north", "s2": "south"}
STORES = (*MAPPED, "unmapped")
ROWS = {"customers": 2, "orders": 5, "items": 8, "item_bumps": 7}
"""So few guids that every kind of change meets every other."""
CREATED = 1_781_280_000


class Change(NamedTuple):
    table: str
    op: str
    row: dict | None


class History:
    """`changes` is what happened, in its true order. `envelopes` is what was sent, with the connector's repeats."""

    def __init__(self, draw, steps, prefix="", truncates=True):
        self.draw, self.changes, self.envelopes, self._prefix = draw, [], [], prefix
        self.tables = {table: {} for table in ROWS}
        self.binlog = Binlog(number=draw.choice([1, 3, 237_363, 999_998]))
        self.is_vendor_shape = draw.random() < 0.5
        self._epoch_ms, self._offset, self._shared = self.binlog.ms, 0, None
        self._gtid = draw.choice([None, ["first-uuid", 0]])
        self._writers, self._stamped_ahead = {}, set()
        weights = {
            self._write: 50,
            self._delete: 10,
            self._change_key: 4,
            self._compressed_transaction: 5,
            self._rotate: 5,
            self._restart_connector: 3,
            self._snapshot: 1,
            self._truncate: int(truncates),
            self._fail_over: 1.5,
            self._restore: 1.5,
            self._switch_replica: 1.5,
            self._add_writer: 1,
            self._write_ahead_of_the_clock: 2,
            self._resend_a_part: 2,
        }
        for step in draw.choices(list(weights), list(weights.values()), k=steps):
            self.binlog.ms += draw.choice([0, 0, 0, 5_000, 90_000])
            step()

    def bodies(self):
        types = self.draw.choice([None, False])
        return [encode(envelope, types) for envelope in self.envelopes]

    def _guid(self, table):
        return self.draw.choice([str.lower, str.lower, str.upper])(
            f"{self._prefix}{table[:5]}-{self.draw.randrange(ROWS[table])}"
        )

    def _columns(self, table):
        draw = self.draw
        common = {"is_deleted": int(draw.random() < 0.15), "create_local_time": CREATED + draw.choice([0, 0, 86_400])}
        if table in ("orders", "customers"):
            return common | {"store_guid": draw.choice(STORES)}
        if table == "items":
            own_store = {"store_guid": draw.choice([*STORES, ""])} if draw.random() < 0.15 else {}
            bump = self._guid("item_bumps") if draw.random() < 0.7 else ""
            order = self._guid("orders") if draw.random() < 0.9 else ""
            return common | own_store | {"order_guid": order, "item_bump_guid": bump}
        link = {} if self.is_vendor_shape else {"item_guid": self._guid("items") if draw.random() < 0.8 else ""}
        return common | link | {"status": draw.choice([0, 2, 2]), "done_local_time": CREATED + draw.randrange(900)}

    def _table(self):
        return self.draw.choices(list(ROWS), list(ROWS.values()))[0]

    def _existing(self):
        table = self._table()
        return table, self.draw.choice(list(self.tables[table].values()) or [None])

    def _write(self, **source):
        table = self._table()
        guid, columns = self._guid(table), self._columns(table)
        if old := self.tables[table].get(guid.lower()):
            columns = old | {name: value for name, value in columns.items() if self.draw.random() < 0.4}
        self._emit(table, "u" if old else "c", old, {"guid": guid} | columns | {"note": len(self.changes)}, **source)
        return table, guid.lower()

    def _write_ahead_of_the_clock(self):
        self._stamped_ahead.add(self._write(ts_ms=self.binlog.ms + self.draw.choice([125_000, 10**11])))

    def _touch(self, table, guid):
        if row := self.tables[table].get(guid):
            self._emit(table, "u", row, row | {"note": len(self.changes)})

    def _delete(self):
        table, row = self._existing()
        if row:
            self._emit(table, "d", row if self.draw.random() < 0.8 else {"guid": row["guid"]}, None)

    def _change_key(self):
        table, row = self._existing()
        guid = self._guid(table)
        if row and (guid.lower() not in self.tables[table] or guid.swapcase() == row["guid"]):
            self._shared = self._emit(table, "d", row, None)
            self._emit(table, "c", None, row | {"guid": guid})
            self._shared = None

    def _compressed_transaction(self):
        """Its changes may toggle a value, or else be sent within one millisecond."""
        table, row = self._existing()
        toggles, first = self.draw.random() < 0.5, len(self.envelopes)
        for step in range(self.draw.randint(2, 5) if row else 0):
            old, row = row, row | {"note": -1 - step % 2 if toggles else len(self.changes)}
            self._shared = self._emit(table, "u", old, row) | {"row": self.draw.randrange(2)}
            if not toggles:
                self.envelopes[-1]["ts_ms"] = self.envelopes[first]["ts_ms"]
        self._shared = None

    def _truncate(self):
        self._emit(self._table(), "t", None, None)

    def _snapshot(self):
        self._shared = {"server_id": 0, "pos": self.binlog.pos + 50, "gtid": None}
        self._shared |= self.draw.choice([{}, {}, {"file": "", "pos": 0}])
        zone_ms = self.draw.choice([0, 8, -5]) * 3_600_000
        for table in reversed(ROWS):
            for row in list(self.tables[table].values()):
                self._emit(table, "r", None, row | {"note": len(self.changes)}, ts_ms=self.binlog.ms + zone_ms + 1_000)
        self._shared, self._offset, self._epoch_ms = None, len(self.envelopes), self.binlog.ms

    def _rotate(self):
        self.binlog.number, self.binlog.pos = self.binlog.number + 1, 0

    def _restart_connector(self):
        self.binlog.ms += 10_000
        for envelope in deepcopy(self.envelopes[self._offset :][-self.draw.randint(1, 25) :]):
            self.binlog.ms += 1
            self.envelopes.append(envelope | {"ts_ms": self.binlog.ms + 5})
        self._offset = len(self.envelopes)

    def _resend_a_part(self):
        """The connector restarts, and stops again before it has caught up."""
        self.binlog.ms += 20_000
        for envelope in deepcopy(self.envelopes[self._offset :][-self.draw.randint(1, 8) :][:2]):
            self.envelopes.append(envelope | {"ts_ms": self.binlog.ms})
        self._offset = len(self.envelopes)

    def _add_writer(self):
        """Two primaries share the binlog, and their clocks differ."""
        self._writers = {self.binlog.server_id: 0, 9: self.draw.choice([-3_000, 3_000])}

    def _fail_over(self):
        self.binlog.server_id = self.draw.choice([one for one in (1, 2, 3) if one != self.binlog.server_id])
        self.binlog.base = self.draw.choice(["mysql-bin", "binlog"])
        self._gtid = self._gtid and [f"uuid-{len(self.envelopes)}", 0]
        self._new_series()

    def _switch_replica(self):
        """The connector goes on by GTID at another replica, whose binlog has the same transactions elsewhere."""
        if not self._gtid:
            return
        resent = deepcopy(self.envelopes[-1:] if self._offset < len(self.envelopes) else [])
        number = self.binlog.number
        self._new_series()
        self.binlog.number = self.draw.choice([max(number - 11, 1), number + 11])
        file = f"{self.binlog.base}.{self.binlog.number:06d}"
        for envelope in resent:
            source = envelope["source"]
            if source["file"] != file and source["gtid"] != self.envelopes[-2:][0]["source"]["gtid"]:
                self.envelopes.append(
                    envelope | {"source": source | {"file": file, "pos": 20}, "ts_ms": self.binlog.ms}
                )
        self._offset = len(self.envelopes)

    def _restore(self):
        """It can lose a row's last change. With a stamp in the future too, two of three signs would be wrong."""
        for table, guid in sorted(self._stamped_ahead):
            self._touch(table, guid)
        self._stamped_ahead.clear()
        table, row = self._existing()
        if row := self.draw.choice([row, None]):
            self._touch(table, row["guid"].lower())
            self.tables[table][row["guid"].lower()] = row
        self._gtid = self._gtid and [f"uuid-{len(self.envelopes)}", 0]
        self._new_series()
        if self.draw.random() < 0.5:
            self._snapshot()
        elif row:
            self._touch(table, row["guid"].lower())

    def _new_series(self):
        binlog = self.binlog
        binlog.number = self.draw.choice([1, binlog.number, max(binlog.number - 2, 1), binlog.number + 500])
        binlog.pos, binlog.ms = 0, binlog.ms + self.draw.choice([5_000, 30_000, 600_000])
        self._epoch_ms, self._offset, self._writers = binlog.ms, len(self.envelopes), {}

    def _emit(self, table, op, before, after, **source):
        """Returns the coordinates, for the events that share them."""
        started_ms = max(self.binlog.ms - self.draw.choice([0, 0, 0, 2_000, 50_000, 400_000]), self._epoch_ms)
        server_id, ahead_ms = self.draw.choice([*self._writers.items()] or [(self.binlog.server_id, 0)])
        if self._gtid:
            self._gtid[1] += 1
        own = {
            "ts_ms": started_ms + ahead_ms,
            "server_id": server_id,
            "gtid": self._gtid and "{}:{}".format(*self._gtid),
        }
        envelope = self.binlog.envelope(table, op, before, after, **own | (self._shared or {}) | source)
        self.envelopes.append(envelope)
        self.changes.append(Change(table, op, after or before))
        if op == "t":
            self.tables[table].clear()
        elif after:
            self.tables[table][after["guid"].lower()] = after
        else:
            del self.tables[table][before["guid"].lower()]
        return {name: envelope["source"][name] for name in ("ts_ms", "pos", "row", "server_id", "gtid")}
