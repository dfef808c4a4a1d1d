"""Rewrites a task's SELECT so that it can name nothing but the views of Airflow's tables.

Every word that is not listed here is a name, and gets a prefix that none of our tables has.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from runtime.sdk.protocol import RequestFailed
from runtime.stores.airflow.tables import VIEWS

PREFIX = "airflow."
MOST_ROWS = 200_000

_KEYWORDS = frozenset(
    """ALL AND AS ASC BETWEEN BY CASE DESC DISTINCT ELSE END ESCAPE EXCEPT EXISTS FALSE FILTER FROM
    FULL GROUP HAVING IN INTERSECT IS JOIN LEFT LIKE LIMIT NOT NULL OFFSET ON OR ORDER OUTER OVER
    PARTITION SELECT THEN TRUE UNION VALUES WHEN WHERE""".split()  # noqa: SIM905
)
_FUNCTIONS = frozenset(
    """abs avg coalesce count dense_rank length lower max min nullif rank row_number sum
    upper""".split()  # noqa: SIM905
)
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<kept>NULLS\ (?:FIRST|LAST)\b|\d+\b|<=|>=|<>|!=|\|\||[-+*/%=<>(),.])
        | (?P<word>[A-Za-z_]\w*)(?P<is_call>(?=\s*\())?
        | "(?P<quoted>[^"?\0]+)"
        | '(?P<text>[^']*)'
        | (?P<mark>\?)
        | (?P<other>\S)
    )""",
    re.VERBOSE | re.ASCII,
)
# PostgreSQL cannot tell a parameter's type everywhere, and converts none.
_TYPES = {bool: "boolean", int: "bigint", float: "double precision", str: "text"}


class Statement(NamedTuple):
    """A SELECT that is safe to run once the views in `tables` are defined."""

    sql: str
    args: list[Any]
    tables: list[str]


def name_of(name: str) -> str:
    return f'"{PREFIX}{name}"'


def confine(sql: str, given: Sequence[Any]) -> Statement:
    parts, args, values = list[str](), list[Any](), list(reversed(given))
    tables, depth, has_limit = dict[str, None](), 0, False

    def bind(value: Any) -> str:
        if value is None:
            return "NULL"
        args.append(value)
        return f"CAST(? AS {_TYPES[type(value)]})"

    # SQLAlchemy gives an offset alone a limit of -1, which PostgreSQL refuses.
    for token in _TOKEN.finditer(sql.replace("LIMIT -1", f"LIMIT {2**62}")):
        word = token["word"] or ""
        if part := token["kept"]:
            depth += (part == "(") - (part == ")")
            if depth < 0:  # It would close the bracket that the statement is put in.
                raise _refused("')'", "It closes no bracket.")
        elif word.upper() in _KEYWORDS:
            part = word.upper()
            has_limit |= part == "LIMIT" and not depth
        elif token["is_call"] is not None:
            if (part := word.lower()) not in _FUNCTIONS:
                raise _refused(f"{word}()", f"The functions are {', '.join(sorted(_FUNCTIONS))}.")
        elif name := word or token["quoted"]:
            part = name_of(name)
            if name in VIEWS and parts[-1:] != ["."]:
                tables[name] = None
        elif token["text"] is not None:
            part = bind(token["text"])
        elif token["mark"] and values:
            part = bind(values.pop())
        else:
            raise _refused(repr(token[0].strip()), "Filter the rows in Python.")
        parts.append(part)
    if parts[:1] != ["SELECT"] and parts[:2] != ["(", "SELECT"]:
        raise _refused("anything before SELECT", "Use a subquery in place of a CTE.")
    # With a space between all tokens, no two of them can make a comment.
    text, limit = " ".join(parts), f"LIMIT {MOST_ROWS + 1}"
    text = f"SELECT * FROM ({text}) AS limited {limit}" if has_limit else f"{text} {limit}"
    return Statement(text, args, list(tables))


def _refused(what: str, remedy: str) -> RequestFailed:
    return RequestFailed(f"A query of Airflow's tables cannot use {what}. {remedy}")
