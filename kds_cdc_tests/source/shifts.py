"""A kitchen whose stores keep real clocks, and whose MySQL writes each change at the moment that it happens."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from kds_cdc_tests.source.binlog import Binlog

HOUR, DAY = 3_600, 86_400


def moment(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp())


def timestamp(seconds):
    return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None)


class Shift:
    """Each method takes the seconds since `start`. `take` hands over the messages so far."""

    def __init__(self, start="2026-06-12 17:00", zone="America/Chicago", store="a"):
        self.start, self.zone, self.store = moment(start), ZoneInfo(zone), store
        self._log, self._rows, self._bodies = Binlog(), {}, []

    def local(self, at):
        return self.start + at + int(datetime.fromtimestamp(self.start + at, self.zone).utcoffset().total_seconds())

    def write(self, at, table, guid, op=None, source=(), /, **columns):
        created = {"guid": guid, "is_deleted": 0, "create_time": self.start + at, "create_local_time": self.local(at)}
        op = op or ("u" if (table, guid) in self._rows else "c")
        row = self._rows.setdefault((table, guid), created)
        row |= columns if op == "d" else {"update_time": self.start + at} | columns
        self._log.ms = (self.start + at - 1) * 1_000
        self._bodies.append(self._log.send(table, row, op, **dict(source)))

    def order(self, at, guid, *items, station=1):
        self.write(at, "orders", guid, store_guid=self.store)
        for item in items:
            self.write(at, "items", item, order_guid=guid, device_id=station)

    def prepare(self, at, item):
        self.write(at, "item_bumps", item, item_guid=item, status=1, prepared_local_time=self.local(at))

    def serve(self, at, item):
        self.write(at, "item_bumps", item, item_guid=item, status=2, done_local_time=self.local(at))

    def recall(self, at, item):
        self.write(at, "item_bumps", item, status=1, done_local_time=0)

    def delete(self, at, table, *guids):
        for guid in guids:
            self.write(at, table, guid, "d")

    def rekey(self, at, table, old, new):
        self.delete(at, table, old)
        self.write(at, table, new, "c", {"pos": self._log.pos}, **self._rows[table, old] | {"guid": new})

    def truncate(self, at, table):
        self._log.ms = (self.start + at - 1) * 1_000
        self._bodies.append(self._log.send(table, None, "t"))

    def device(self, at, guid, number, name):
        self.write(at, "devices", guid, store_guid=self.store, id=number, name=name)

    def take(self):
        bodies, self._bodies = self._bodies, []
        return bodies
