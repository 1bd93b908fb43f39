"""Settings of the Python interpreter for a process that moves data."""

import gc
import sys
from functools import cache

_SWITCH_SECONDS = 0.0002
"""A thread that only hands statements to the warehouse must not wait 5 ms each time for one that runs Python."""
_YOUNG_OBJECTS = 200_000
"""More than a batch makes, so that the collector does not walk rows that are about to be freed."""


@cache
def tune() -> None:
    """Call after the imports, whose objects the collector then need not walk. Only the first call counts."""
    gc.freeze()
    gc.set_threshold(_YOUNG_OBJECTS)
    sys.setswitchinterval(_SWITCH_SECONDS)
