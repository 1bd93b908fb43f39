"""Column names as PostgreSQL can hold them.

The shared SQL takes a quoted name to mean the same in any letter case, as MySQL and the other warehouses do. PostgreSQL
does not. It also silently cuts a name at 63 bytes, where MySQL allows 64 characters.
"""

import re
from hashlib import sha256

from kds_cdc.backends.warehouse import quote

LONG_NAMES = "kds_meta.long_names"
"""The table that has the whole name behind each shortened one."""
_MAX_BYTES = 63
_TOKENS = re.compile(r"""'[^']*'|U&"(?:[^"]|"")*"|"((?:[^"]|"")*)\"""")


def stored(name: str) -> str:
    encoded = name.lower().encode()
    if len(encoded) <= _MAX_BYTES:
        return name.lower()
    return f"{encoded[: _MAX_BYTES - 9].decode(errors='ignore')}~{sha256(encoded).hexdigest()[:8]}"


def with_stored(sql: str) -> str:
    """The statement with each quoted name as it is stored, but for those that `exactly` gave."""
    if '"' not in sql:
        return sql
    return _TOKENS.sub(lambda found: quote(stored(found[1].replace('""', '"'))) if found[1] else found[0], sql)


def exactly(name: str) -> str:
    """Quote a name that someone else has chosen, such as a role's, so that `with_stored` leaves it as it is."""
    return "U&" + quote(name.replace("\\", "\\\\"))
