"""The SQL that every warehouse runs, as Jinja templates. Only quoted names and literals go into them."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from jinja2 import Environment, FunctionLoader, StrictUndefined

from kds_cdc.backends.warehouse import Session

_END = "\0"
"""Marks the end of a statement. No name or literal can hold it, as one can hold a semicolon."""
_MOST_LISTED = 200


def _source(name: str) -> str:
    text = (Path(__file__).parents[1] / name).read_text("utf-8")
    return re.sub(r";$", _END, re.sub(r"^ *--.*\n", "", text, flags=re.MULTILINE), flags=re.MULTILINE)


_templates = Environment(
    loader=FunctionLoader(_source), undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
)


def timestamp(epoch_seconds: str) -> str:
    """DuckDB multiplies an interval by no integer wider than 32 bits."""
    return f"TIMESTAMP '1970-01-01' + CAST({epoch_seconds} AS FLOAT8) * INTERVAL '1 second'"


_templates.globals["timestamp"] = timestamp


def render(name: str, /, **values: object) -> str:
    """The one statement, or the fragment, in `<name>.sql`, which is a path within the package."""
    return _templates.get_template(f"{name}.sql").render(values).replace(_END, "").strip()


def run(session: Session, name: str, **values: object) -> None:
    """Run each statement of `<name>.sql` as soon as it is rendered, so that `locate` and `has_rows` see what it did."""
    rest, queries = "", {"locate": partial(locate, session), "has_rows": partial(has_rows, session)}
    for text in _templates.get_template(f"{name}.sql").generate(values | queries):
        *statements, rest = (rest + text).split(_END)
        for statement in statements:
            session.execute(statement.strip())
    assert not rest.strip(), f"{name}.sql must end in a semicolon"


def has_rows(session: Session, source: str) -> bool:
    """`source` is what follows FROM."""
    return bool(session.rows(f"SELECT 1 FROM {source} LIMIT 1"))


def locate(session: Session, revisions: str) -> Callable[[str], str]:
    """Takes a query for the revisions of the wanted rows. Gives a condition on a revision column that these all meet.

    DuckDB has no index for a join, but it stores rows in the order of their writing and knows each block's range. So
    one scan of the keys finds where the rows are, and the statements that read their other columns skip all the rest.
    """
    if not session.locates_first:
        return lambda column: "TRUE"
    found = [revision for (revision,) in session.rows(f"SELECT DISTINCT * FROM ({revisions}) AS located")]
    if None in found or not found:
        return lambda column: "TRUE" if found else "FALSE"
    listed = f"IN ({', '.join(map(str, found))})" if len(found) <= _MOST_LISTED else "IS NOT NULL"
    return lambda column: f"{column} BETWEEN {min(found)} AND {max(found)} AND {column} {listed}"
