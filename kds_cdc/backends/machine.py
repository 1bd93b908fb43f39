"""How much of this machine or container one command may use. DuckDB knows how to read a container's limits."""

import os
from contextlib import closing
from functools import cache

_MOST_CORES = 8
"""With more, what is serial decides the time."""
_BYTES_PER_CORE = 500_000_000
"""What a backlog takes for each core that it keeps busy."""


def memory_bytes() -> int:
    """80% of all there is."""
    return _limits()[1]


def cores() -> int:
    return max(1, min(os.process_cpu_count() or 1, _limits()[0], memory_bytes() // _BYTES_PER_CORE, _MOST_CORES))


@cache
def _limits() -> tuple[int, int]:
    import duckdb

    with closing(duckdb.connect(config={"autoload_known_extensions": False})) as connection:
        query = "SELECT current_setting('threads'), parse_formatted_bytes(current_setting('memory_limit'))"
        [(threads, memory)] = connection.execute(query).fetchall()
    return threads, memory
