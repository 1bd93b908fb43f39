"""Debezium change events from kitchen display systems to a multi-tenant warehouse."""

import os

# Polars reads this when it is imported. With an arena for each thread, what one frees is of no use to the next, and a
# backlog takes a third more memory.
os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1,dirty_decay_ms:200,muzzy_decay_ms:0")
