"""Tells the strings, names and comments of SQL text from its bare syntax."""

from __future__ import annotations

import re
from collections.abc import Iterator

BARE = "bare"
COMMENT = "a comment"

_PLACES = {
    "escaped": "an E'...' string",
    "string": "a string",
    "name": "a quoted name",
    "backquoted": "backquotes",
    "dollars": "a dollar-quoted string",
    "comment": COMMENT,
}
_QUOTED = re.compile(
    r"""
      (?P<escaped>    (?<!\w) [eE]' (?:\\.|''|[^'\\])* '? )
    | (?P<string>     ' [^']* '? )
    | (?P<name>       " [^"]* "? )
    | (?P<backquoted> ` [^`]* `? )
    | (?P<dollars>    (?<![\w$]) (?P<tag>\$(?:[^\W\d]\w*)?\$) .*? (?:(?P=tag)|\Z) )
    | (?P<comment>    --[^\n]* | /\* .*? (?:\*/|\Z) )
    """,
    re.S | re.X,
)


def sql_spans(sql: str) -> Iterator[tuple[str, str]]:
    """The text in consecutive pieces, each with what it is."""
    done = 0
    for found in _QUOTED.finditer(sql):
        yield BARE, sql[done : found.start()]
        yield _PLACES[found.lastgroup or ""], found[0]
        done = found.end()
    yield BARE, sql[done:]


def sql_places(sql: str) -> list[str]:
    """For each character, whether it is bare or what it is inside."""
    places: list[str] = []
    depth = 0
    for place, text in sql_spans(sql):
        if place == COMMENT and text.startswith("/*") and "/*" in text[2:]:
            # Databases disagree on where such a comment ends.
            return places + ["a nested comment"] * (len(sql) - len(places))
        if place != BARE:
            places += [place] * len(text)
            continue
        for character in text:  # An array in PostgreSQL, but a name in SQLite.
            depth = max(0, depth + (character == "[") - (character == "]"))
            places.append("brackets" if depth else BARE)
    return places


def split_statements(sql: str, is_sqlite: bool) -> list[str]:
    """The statements of a script, without those that are empty or only comments."""
    from sqlite3 import complete_statement

    statements: list[str] = []
    pieces: list[str] = []
    has_code = False
    for place, text in sql_spans(sql):
        for piece in re.split("(;)", text) if place == BARE else [text]:
            # In SQLite, the body of a trigger has semicolons of its own.
            if piece == ";" and (not is_sqlite or complete_statement("".join(pieces) + ";")):
                statements += ["".join(pieces).strip()] * has_code
                pieces, has_code = [], False
            else:
                pieces.append(piece)
                has_code = has_code or (place != COMMENT and bool(piece.strip()))
    return statements + ["".join(pieces).strip()] * has_code
