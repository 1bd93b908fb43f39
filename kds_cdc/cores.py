"""How many processor cores one command keeps busy."""

import os

CORES = min(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1, 8)
"""Each takes about 400 MB in a backlog. Beyond eight, what is serial decides the time."""
