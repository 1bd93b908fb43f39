"""A small endless stream. Every round has each thing that makes a crash hard to recover from."""

import json
from copy import deepcopy

from kds_cdc.catalog.batches import unobserved
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.layers.landing_raw.landing import land
from kds_cdc.scheduling.sweep import sweep
from kds_cdc_tests.captures import register
from kds_cdc_tests.truth import CURATED, compare

COMPANIES = {"north": "acme", "south": "acme", "west": "zenith"}
STORES = tuple(COMPANIES)
BINLOG = "mysql-bin.000001"
_NOON = 1_781_265_600
_DAY = 86_400


class Story:
    def __init__(self, backends):
        register(backends, COMPANIES)
        self.backends = backends
        self.source = {table: {} for table in CURATED}
        """The rows that the warehouse should have. Those that still wait for a parent are left out."""
        self.sent = []
        self.events = 0
        """How many distinct events should be promoted."""
        self.rounds = 0
        self._position = 0
        self._orphan = None

    @property
    def position(self):
        """Of the newest event."""
        return f"{BINLOG}:{self._position}"

    def next_round(self):
        """Rows that wait and are released, a move, a new and a widened column, a copy, and a broken message."""
        n, self.rounds = self.rounds, self.rounds + 1
        home = STORES[n % 3]
        bodies = [self.change("customers", f"customer-{n}", store_guid=home, name=f"Guest {n}")]
        for store in STORES:
            bodies += self._order(f"{store}-{n}", store, _NOON)
        bodies += self._order(f"mover-{n}", home, _NOON + n % 2 * _DAY)
        bodies.append(self.change("orders", f"north-{n}", **{f"extra_{n}": n}))
        if n:
            bodies.append(self.change("orders", f"mover-{n - 1}", store_guid=home))
            bodies.append(self.change("orders", f"north-{n - 1}", **{f"extra_{n - 1}": n + 0.5}))
            bodies.append(self.change("orders", f"late-{n - 1}", store_guid=home))
            self.source["items"][self._orphan["guid"]] = self._orphan
            self.events += 1
            bodies.append(self.sent[0])
        bodies.append(self.change("items", f"late-{n}-item", order_guid=f"late-{n}"))
        self._orphan = self.source["items"].pop(f"late-{n}-item")
        self.events -= 1
        bodies.append(f'{{"cut short in round {n}'.encode())
        self.sent += bodies
        return bodies

    def land(self, bodies=None):
        return land(self.backends, Messages(bodies or self.next_round(), Origin.FILE, "story"))

    def play(self, rounds=1):
        for _ in range(rounds):
            self.land()
            assert sweep(self.backends, unobserved) == {}
        return self

    def differences(self, backends=None):
        return compare(backends or self.backends, self.source, COMPANIES)

    def change(self, table, guid, **values):
        before = deepcopy(self.source[table].get(guid))
        fresh = {"guid": guid, "is_deleted": 0, "create_time": _NOON, "create_local_time": _NOON}
        after = self.source[table][guid] = (before or fresh) | values
        self._position += 100
        self.events += 1
        moment = _NOON * 1000 + self._position
        source = {"db": "kds", "table": table, "server_id": 1, "file": BINLOG, "pos": self._position, "row": 0}
        envelope = {"before": before, "after": after, "op": "u" if before else "c", "ts_ms": moment}
        return json.dumps(envelope | {"source": source | {"connector": "mysql", "ts_ms": moment}}).encode()

    def _order(self, guid, store, created):
        times = {"create_time": created, "create_local_time": created}
        done = {"status": 2, "done_local_time": created + 300}
        return [
            self.change("orders", guid, store_guid=store, server_name="Sam", **times),
            self.change("items", f"{guid}-item", order_guid=guid, **times),
            self.change("item_bumps", f"{guid}-bump", item_guid=f"{guid}-item", **done, **times),
        ]
