"""Finds the tables that SQL reads and writes. What is not certain is reported, never guessed."""

from __future__ import annotations

import re
from functools import lru_cache
from importlib.util import find_spec

from runtime.sdk.spec import SqlTables

LONGEST = 1_000_000
PLACEHOLDER = "templated_0_"

_EXPRESSION = re.compile(r"\{\{[^{}]*\}\}")
_COMMENT = re.compile(r"\{#[^#]*#\}")


def read_sql(text: str) -> SqlTables:
    if find_spec("sqlglot") is None:
        return SqlTables(problem="sqlglot is missing. Install it: pip install 'dag-runtime[sql]'")
    return _read(text)


@lru_cache(maxsize=1024)
def _read(text: str) -> SqlTables:
    from runtime.lineage.statements import Unreadable, tables_of

    if len(text) > LONGEST:
        return SqlTables(problem=f"It is longer than {LONGEST:,} characters.")
    if len(text.split()) == 1 and text.lower().endswith((".sql", ".hql")):
        return SqlTables(problem=f"The file {text.strip()} was not found when the DAG was loaded.")
    plain = _EXPRESSION.sub(PLACEHOLDER, _COMMENT.sub(" ", text))
    if "{%" in plain or "{{" in plain:
        return SqlTables(problem="Its template decides what the statements are.")
    try:
        reads, writes = tables_of(plain)
    except Unreadable as error:
        return SqlTables(problem=str(error))
    known = [tuple(sorted(n for n in names if PLACEHOLDER not in n)) for names in (reads, writes)]
    is_whole = sum(map(len, known)) == len(reads) + len(writes)
    return SqlTables(known[0], known[1], None if is_whole else "A template gives a table's name.")
