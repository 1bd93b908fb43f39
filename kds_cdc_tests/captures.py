"""The recorded change streams, and ways to feed them to the pipeline in this process."""

import csv
import gzip
import json
import random
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from kds_cdc.catalog.batches import unobserved
from kds_cdc.catalog.messages import Messages, Origin
from kds_cdc.catalog.tenants import Tenant
from kds_cdc.layers.landing_raw.landing import land
from kds_cdc.scheduling.sweep import sweep

FOLDER = Path(__file__).parent.parent / "fixtures" / "captures"
NAMES = sorted(path.name for path in FOLDER.iterdir() if path.is_dir())


@dataclass(frozen=True)
class Capture:
    folder: Path

    @property
    def events_file(self):
        return next(self.folder.glob("events.ndjson*"))

    @property
    def tenants_file(self):
        return self.folder / "tenants.csv"

    @property
    def bodies(self):
        return list(_bodies(self.events_file))

    @property
    def companies(self):
        with self.tenants_file.open(newline="") as file:
            return {row["store_guid"]: row["company_id"] for row in csv.DictReader(file)}

    @property
    def marks(self):
        """The guid behind each edge case."""
        return json.loads((self.folder / "manifest.json").read_text())["marks"]

    @property
    def exempt(self):
        """Patterns over `table/guid/column` for what the stream cannot tell a consumer."""
        path = self.folder / "exempt.json"
        return [one for patterns in json.loads(path.read_text()).values() for one in patterns] if path.exists() else []

    def truth(self, table):
        """The source's final rows, by guid in lower case."""
        rows = map(json.loads, (self.folder / "truth" / f"{table}.ndjson").read_bytes().splitlines())
        return {row["guid"].lower(): row for row in rows}


@cache
def _bodies(path):
    return gzip.decompress(path.read_bytes()).splitlines()


def capture(name):
    return Capture(FOLDER / name)


def register(backends, companies):
    template = backends.settings.database_template
    backends.state.tenants.register(
        Tenant.checked(store, company, None, template) for store, company in companies.items()
    )


def feed(backends, bodies):
    """Land the bodies, and run through to the export."""
    if bodies:
        land(backends, Messages(bodies, Origin.FILE, "test"))
    assert sweep(backends, unobserved) == {}


def load(backends, name):
    """Register a capture's tenants and feed all of it."""
    recorded = capture(name)
    register(backends, recorded.companies)
    feed(backends, recorded.bodies)
    return recorded


def scrambled(bodies, parts, seed=1):
    """The bodies shuffled, with a fifth of them repeated, in several parts."""
    draw = random.Random(seed)
    mixed = [*bodies, *draw.sample(bodies, len(bodies) // 5)]
    draw.shuffle(mixed)
    return [mixed[part::parts] for part in range(parts)]
