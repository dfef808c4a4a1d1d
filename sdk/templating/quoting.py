"""The `quote` filter, and what counts as a plain token.

How to quote depends on where the text lands, which is known only when the whole field has been
rendered. So the filter leaves a placeholder, and the value is put in last of all.
"""

from __future__ import annotations

import functools
import json
import math
import re
import secrets
import shlex
from collections.abc import Iterable
from decimal import Decimal
from typing import Any, NamedTuple

from jinja2 import Undefined

from runtime.sdk.templating import Language, TemplateError, UnsafeTemplateError
from runtime.sdk.templating.landing import ShellField, SqlField
from runtime.sdk.templating.shell_syntax import shell_places
from runtime.triggers.sql_text import BARE, sql_places

# Not empty, not absolute, and with no step that is empty or only dots: no way out of a folder.
_STAYS_INSIDE = r"(?!(.*/)?(\.|%2[eE])+(/|$)|/|$|.*//)"
_PLAIN = {
    "path": re.compile(_STAYS_INSIDE + r"[^*?\[\x00-\x1f]*"),
    "url": re.compile(_STAYS_INSIDE + r"(?!.*%(2[fF]|5[cC]))[\w.~:+%/-]*"),
    # Neither an option nor a step out of a folder.
    "shell": re.compile(r"-\d+(\.\d+)?|(?!-|(.*/)?\.\.(/|$))[\w@%+=:,./-]*"),
    "sql": re.compile(r"(?!.*(--|::))[\w@+:./-]*"),
}
_INERT_IN_SHELL = re.compile(r"[\w@%+=:,./-]*")
_COMPARISON = r"-(eq|ne|lt|le|gt|ge)"
_BEFORE_COMPARISON = re.compile(rf"[^\s;&|]*\s+{_COMPARISON}\s")
_AFTER_COMPARISON = re.compile(rf"\s{_COMPARISON}\s+\S*$")
_PERCENT_MARK = re.compile(r"%(?:\(\w+\))?s\b")
_COMMENT_OPENERS = ("--", "/*")
_SEQUENCES = (list, tuple, set, frozenset)
_GAP = object()


def is_plain(text: str, language: Language) -> bool:
    return _PLAIN[language].fullmatch(text) is not None


def shell_words(value: Any) -> str:
    """One shell word, or one for each item of a list."""
    items = value if isinstance(value, _SEQUENCES) else [value]
    return " ".join(shlex.quote(_text(item)) for item in items)


class Placeholder(str):
    """What `quote` returns inside a shell or SQL field."""


class Printed(NamedTuple):
    """Text from the trigger that a template prints without `quote`, and the error if it cannot."""

    text: str
    refusal: UnsafeTemplateError


class Quotes:
    """The quoted values of one rendering."""

    def __init__(self, language: Language, has_standard_sql: bool) -> None:
        self._language = language
        self._has_standard_sql = has_standard_sql
        self._values: list[Any] = []
        self._printed: dict[str, Printed] = {}
        self._nonce = str(10**20 + secrets.randbelow(10**20))

    def defer(self, value: Any) -> str:
        if self._language not in ("shell", "sql"):
            raise TemplateError(f"quote is for commands and statements, not a {self._language}.")
        if isinstance(value, Undefined):
            value = str(value)
        elif isinstance(value, str):
            value = self._fill(value)  # A command inside a command, as for ssh.
        elif isinstance(value, Iterable) and not isinstance(value, dict | bytes):
            value = [self._fill(item) if isinstance(item, str) else item for item in value]
        return self._placeholder(value)

    def defer_printed(self, printed: Printed) -> str:
        placeholder = self._placeholder(printed)
        self._printed[placeholder] = printed
        return placeholder

    def _placeholder(self, value: Any) -> str:
        self._values.append(value)
        # In both cases of letter, so that a filter which changes either is noticed.
        return Placeholder(f"Qq{self._nonce}x{len(self._values) - 1}qQ")

    def assemble(self, pieces: Iterable[str]) -> str:
        kept: list[str] = []
        for piece in filter(None, pieces):
            self._printed.pop(piece, None)
            # `1-{{ n }}` must not become a comment when n is negative.
            if self._language == "sql" and kept and kept[-1][-1] + piece[0] in _COMMENT_OPENERS:
                kept.append(self.defer(_GAP))
            kept.append(piece)
        for printed in self._printed.values():  # A block took it, and may have looked at it.
            raise printed.refusal
        return self._fill("".join(kept))

    def _fill(self, text: str) -> str:
        if self._nonce not in text:
            return text
        is_sql = self._language == "sql"
        places = sql_places(text) if is_sql else shell_places(text)

        @functools.cache
        def field() -> SqlField | ShellField:
            if is_sql:
                return SqlField(text, places, self._has_standard_sql)
            return ShellField(text, places)

        def write(at: re.Match[str]) -> str:
            value = self._values[int(at[1])]
            if not isinstance(value, Printed):
                return (self._for_sql if is_sql else _for_shell)(value, places[at.start()], at)
            if (written := field().write(value.text, at)) is None:
                raise value.refusal
            return written

        filled = re.sub(f"Qq{self._nonce}x([0-9]+)qQ", write, text)
        if self._nonce in filled:
            raise TemplateError(
                "a quoted value was changed afterwards. Make quote the last filter."
            )
        return filled

    def _for_sql(self, value: Any, place: str, at: re.Match[str]) -> str:
        if value is _GAP:
            return " " if place in (BARE, "brackets") else ""
        before = at.string[at.start() - 1 : at.start()]
        if place in (BARE, "brackets"):
            written = (" " if before == "-" else "") + _sql_literal(value)
        elif place in ("a string", "a quoted name"):
            mark = "'" if place == "a string" else '"'
            written = _text(value).replace(mark, mark * 2)
        elif is_plain(written := _text(value), "sql"):
            return written
        else:
            raise _misplaced(place, "bind it as a parameter")
        if place == "brackets" and "]" in written:
            raise _misplaced(place, "bind it as a parameter")
        if "%%" in written and _PERCENT_MARK.search(at.string):
            raise UnsafeTemplateError(
                "Beside %s or %(name)s, the value's %% would become %. Bind it as a parameter."
            )
        # Some databases take a backslash as an escape, as PostgreSQL does after a prefix.
        has_prefix = place == BARE and (before.isalnum() or before == "&")
        may_escape = has_prefix or not self._has_standard_sql
        has_backslash = "\\" in written or (
            "\\'" in at.string and not is_plain(_text(value), "sql")
        )
        if may_escape and has_backslash:
            raise UnsafeTemplateError(
                "quote cannot tell what a backslash means to this database. "
                "Bind the value as a parameter."
            )
        return written


def _for_shell(value: Any, place: str, at: re.Match[str]) -> str:
    written = shell_words(value)
    if _INERT_IN_SHELL.fullmatch(written):
        return written
    # `[[ a -gt b ]]` evaluates its operands, quoted or not.
    before = at.string[max(0, at.start() - 200) : at.start()]
    if _BEFORE_COMPARISON.match(at.string, at.end()) or _AFTER_COMPARISON.search(before):
        place = "a comparison of numbers"
    if place == BARE:
        return written
    if written == "''":
        return ""
    # Escaping for the open quotes would not do: `bash -c "..."` and ssh read the text again.
    raise _misplaced(place, "pass it with env=")


def _misplaced(place: str, otherwise: str) -> UnsafeTemplateError:
    return UnsafeTemplateError(
        f"quote cannot protect a value inside {place}. Move it outside, or {otherwise}."
    )


def _text(value: Any) -> str:
    text = json.dumps(value, default=str) if isinstance(value, (dict, *_SEQUENCES)) else str(value)
    if "\0" in text:
        raise UnsafeTemplateError("quote cannot put a NUL character into a command or statement.")
    return text


def _sql_literal(value: Any, is_item: bool = False) -> str:
    if isinstance(value, _SEQUENCES) and not is_item:
        return ", ".join(_sql_literal(item, True) for item in value)
    if value is None or isinstance(value, bool):
        return "NULL" if value is None else str(value).upper()
    if type(value) is int or (type(value) in (float, Decimal) and math.isfinite(value)):
        return str(value)
    return "'" + _text(value).replace("'", "''") + "'"
