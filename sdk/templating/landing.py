"""Writes the trigger's text where a template prints it without `quote`, if it is harmless there.

Inside quotes, escaping keeps any text a value. That fails where a program reads the result as code
again, as `ssh` and `EXECUTE` do. There only words inside quotes of their own, and times, pass.
"""

from __future__ import annotations

import re

from runtime.sdk.templating.shell_syntax import DOUBLE, HERE, SINGLE
from runtime.triggers.sql_text import BARE

_TOKEN = r"[\w@%+=:,./-]*"
_WORDS = re.compile(r"\w[\w@+:,./-]*( \w[\w@+:,./-]*)*")
_TIME = re.compile(r"\d{4}-\d\d-\d\d \d\d:\d\d(:\d\d(\.\d+)?)?( ?(Z|UTC|[+-]\d\d:?(\d\d)?))?")
_OPTION_OR_STEP_OUT = re.compile(r"^-|(^|/)\.\.(/|$)")

_SHELL_READS_AGAIN = re.compile(
    r"""
      (?<![\w.-]) (eval|ssh|scp|rsync|su|runuser|trap|xargs|parallel|watch|alias|source|let|declare
        |typeset|local|unset|sed|[gmn]?awk|psql|mysql|sqlite3|duckdb|bq|hive|beeline|snowsql)
      (?![\w./=-])
    | \s (-[a-z]*[ce]|-S|-v|--command|--eval|--execute|--query|--sql) [\s='"]
    | (\||<<<) [\s\S]* \b(ba|z|da|k)?sh\b | \b(ba|z|da|k)?sh\b .* < | \| \s* (python|perl|ruby|node)
    | \(\( | \[\[ | \$\[ | \w\[ | \$\{ (?!\w+\})
    """,
    re.X,
)
_SET_OPTIONS = re.compile(r"\bset( -\w+)+")
_KEEPS_VALUES = re.compile(r"(^|[\s;&(])\w+\+?=|\b(for|read|set|function)\b|\(\)")
_ECHO = re.compile(r"(^|[;&\n])\s*echo\s[^;&\n]*\Z")

_SQL_READS_AGAIN = re.compile(
    r"\b(exec|execute|prepare|program|unload|openquery|openrowset|sp_executesql|dblink\w*"
    r"|\w+_query|query_to_\w+|crosstab|do|function|procedure)\b",
    re.I,
)
# Comments and strings that only some databases have, so that a place may not be what it seems.
_OTHER_SYNTAX = re.compile(r"#(?!>)|//")
_OTHER_STRINGS = re.compile(r"""'{3}|"{3}|\\['"]|\b[nN]?[qQ]'""" r"|[uU]&")
_PARAMETER = re.compile(r"%(\(\w+\))?[sbt]\b")


class _Field:
    """Owns a rendered field with the place of each character, while values are put into it."""

    _code_readers: re.Pattern[str]

    def __init__(self, text: str, places: list[str]) -> None:
        self._text, self._places = text, places
        self._bare = "".join(c if p == BARE else " " for c, p in zip(text, places, strict=True))

    def _around(self, at: re.Match[str], *also: str) -> tuple[int, int]:
        """How far the place of the value reaches."""
        same, (start, end) = (self._places[at.start()], *also), at.span()
        while start and self._places[start - 1] in same:
            start -= 1
        while end < len(self._places) and self._places[end] in same:
            end += 1
        return start, end

    def _is_inert(self, value: str, at: re.Match[str], inner_quotes: str) -> bool:
        """Whether it stays a value even if the text around it is read as code."""
        if _TIME.fullmatch(value):
            return True
        before, after = self._text[at.start() - 1], self._text[at.end() : at.end() + 1]
        if before != after or before not in inner_quotes or not _WORDS.fullmatch(value):
            return False
        start, end = self._around(at, "a variable's name", "${...}")
        if self._code_readers.search(self._text, start, end):  # The inner quotes are undone too.
            return False
        is_all = self._places[at.start()] != DOUBLE or self._text[start - 1] == '"'
        return is_all and self._text.count(before, start, at.start()) % 2 == 1


class ShellField(_Field):
    """A script."""

    _code_readers = _SHELL_READS_AGAIN

    def __init__(self, text: str, places: list[str]) -> None:
        super().__init__(text, places)
        plain = _SET_OPTIONS.sub("", text)
        expands = [
            at
            for at, character in enumerate(text)
            if character in "$`"
            and places[at] != SINGLE
            and (not at or (places[at - 1] == BARE and text[at - 1] != '"'))
        ]
        # An expansion outside quotes makes words, or a command, of what a value became.
        substitutes = any(text.startswith(("$(", "`"), at) for at in expands)
        splits = substitutes or (expands and _KEEPS_VALUES.search(plain))
        self._reads_again = bool(splits or _SHELL_READS_AGAIN.search(plain))

    def write(self, value: str, at: re.Match[str]) -> str | None:
        place = self._places[at.start()]
        inner_quotes = {SINGLE: '"', DOUBLE: "'", HERE: "'\""}.get(place)
        if inner_quotes is None or "\0" in value or _OPTION_OR_STEP_OUT.search(value):
            return None
        if self._is_inert(value, at, inner_quotes):
            return value
        if place == HERE or self._reads_again or not self._is_argument(at, place):
            return None
        if place == SINGLE:
            return value.replace("'", "'\\''")
        return re.sub(r'[\\"$`]', r"\\\g<0>", value)

    def _is_argument(self, at: re.Match[str], place: str) -> bool:
        """Whether the quotes hold one word or a message, and so no other language."""
        start, end = self._around(at, "a variable's name")
        if place == DOUBLE:
            start -= 1  # The opening quote has the place of what is outside.
        mark, quoted = "'" if place == SINGLE else '"', self._text[start:end]
        if start < 0 or not quoted.startswith(mark) or (start and self._places[start - 1] != BARE):
            return False
        if re.fullmatch(rf"{mark}(\$?{_TOKEN})(\${_TOKEN})*{mark}", quoted):
            return True
        return bool(_ECHO.search(self._bare[:start])) and not re.search(r"[|>(]", self._bare)


class SqlField(_Field):
    """One or more statements."""

    _code_readers = _SQL_READS_AGAIN

    def __init__(self, text: str, places: list[str], is_standard: bool) -> None:
        super().__init__(text, places)
        self._is_standard = is_standard
        self._has_parameters = bool(_PARAMETER.search(text))
        self._reads_again = bool(
            _SQL_READS_AGAIN.search(re.sub(r"(?i)\bdo (update|nothing)", "", self._bare))
        )
        self._is_unclear = "u&" in self._bare.lower() or (
            not is_standard
            and bool(_OTHER_SYNTAX.search(self._bare) or _OTHER_STRINGS.search(text))
        )

    def write(self, value: str, at: re.Match[str]) -> str | None:
        place = self._places[at.start()]
        if place == "a dollar-quoted string":
            return value if self._is_inert(value, at, "'") else None
        mark = {"a string": "'", "a quoted name": '"'}.get(place)
        if mark is None or "\0" in value:
            return None
        if _TIME.fullmatch(value):
            return value
        if self._reads_again or self._is_unclear:
            return None
        # A driver puts its parameters in without regard to quotes.
        if "%" in value and (self._has_parameters or _PARAMETER.search(value)):
            return None
        # Elsewhere a backslash may escape, and three quotes may open a string.
        is_risky = "\\" in value or "''" in value or value.startswith("'") or mark == '"' in value
        return None if is_risky and not self._is_standard else value.replace(mark, mark * 2)
