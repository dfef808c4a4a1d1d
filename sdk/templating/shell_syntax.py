"""Tells, for each character of a shell script, whether it is bare or what it is inside.

A wrong "bare" would be a hole, so where bash is hard to follow the rest counts as not bare.
"""

from __future__ import annotations

import re

from runtime.triggers.sql_text import BARE

SINGLE = "single quotes"
DOUBLE = "double quotes"
_BRACES = "${...}"
_ARITHMETIC = "arithmetic"
_SUBSCRIPT = "a subscript"
HERE = "a here-document"
_UNCLEAR = "a script whose quoting is too involved to follow"

_OPENS = {
    "$((": (_ARITHMETIC, _ARITHMETIC),
    "$(": (BARE,),
    "${": (_BRACES,),
    "$[": (_SUBSCRIPT,),
    '"': (DOUBLE,),
}
_CLOSERS = {BARE: ")", DOUBLE: '"', _BRACES: "}", _ARITHMETIC: ")", _SUBSCRIPT: "]"}
_NESTERS = {BARE: "(", _ARITHMETIC: "(", _SUBSCRIPT: "["}

_EXPANSION = re.compile(r'\$\(\(|\$[({\[]|"')
_ALWAYS_WHOLE = (
    (re.compile(r"\\.", re.S), "an escape"),
    (re.compile(r"\$[\w$#?]"), "a variable's name"),
    (re.compile(r"`(?:\\.|[^`\\])*`?", re.S), "backquotes"),
)
_SINGLE_QUOTED = re.compile(r"\$'(?:\\.|[^'\\])*'?|'[^']*'?", re.S)
_COMMENT = re.compile(r"#.*")
_CASE = re.compile(r"case\s")
_INDEX = re.compile(r"(?<=[\w(])\[(?![\s\[])")
_HERE_START = re.compile(r"""<<(-?)[ \t]*((?:[^\s;&|<>()'"\\]|\\.|'[^']*'|"[^"]*")+)""")
_LINE = re.compile(r".*\n?")


def shell_places(script: str) -> list[str]:
    return _Scanner(script).scan()


class _Scanner:
    """Owns the position and the open quotes while shell text is read."""

    def __init__(self, script: str) -> None:
        self._script = script
        self._places: list[str] = []
        self._open = [BARE]
        self._is_word_start = True
        self._here_documents: list[re.Match[str]] = []

    def scan(self) -> list[str]:
        while (at := len(self._places)) < len(self._script):
            inside = self._open[-1]
            if not (self._whole(at, inside) or (inside == BARE and self._command(at))):
                self._bracket(at, inside)
        return self._places

    def _take(self, length: int, place: str, starts_word: bool = False) -> bool:
        self._places += [place] * length
        self._is_word_start = starts_word
        return True

    def _give_up(self) -> bool:
        return self._take(len(self._script) - len(self._places), _UNCLEAR)

    def _whole(self, at: int, inside: str) -> bool:
        """Take something that has no structure inside it."""
        for pattern, place in _ALWAYS_WHOLE:
            if found := pattern.match(self._script, at):
                return self._take(len(found[0]), place, found[0] == "\\\n" and self._is_word_start)
        if inside != DOUBLE and (found := _SINGLE_QUOTED.match(self._script, at)):
            if inside == _BRACES and DOUBLE in self._open:
                return self._give_up()  # Whether it is a quote depends on the operator.
            return self._take(len(found[0]), SINGLE)
        return False

    def _command(self, at: int) -> bool:
        """Take something that has a meaning only where commands are read."""
        script = self._script
        if self._is_word_start and (found := _COMMENT.match(script, at)):
            return self._take(len(found[0]), "a comment")
        if self._is_word_start and _CASE.match(script, at) and set(self._open) != {BARE}:
            return self._give_up()  # Its patterns end in a `)` that closes nothing.
        if script.startswith("<<<", at):
            return self._take(3, BARE, True)
        if found := _HERE_START.match(script, at):
            self._here_documents.append(found)
            return self._take(len(found[0]), HERE)
        if script[at] == "\n" and self._here_documents:
            self._take(1, BARE, True)
            while self._here_documents:
                self._here_document(self._here_documents.pop(0))
            return True
        if script.startswith("((", at):
            self._open += [_ARITHMETIC, _ARITHMETIC]
            return self._take(2, _ARITHMETIC)
        if _INDEX.match(script, at):
            self._open.append(_SUBSCRIPT)
            return self._take(1, _SUBSCRIPT)
        return False

    def _here_document(self, start: re.Match[str]) -> None:
        end = re.sub(r"""['"\\]""", "", start[2])
        is_continued = False
        while (found := _LINE.match(self._script, len(self._places))) and found[0]:
            self._take(len(found[0]), HERE, True)
            line = found[0].removesuffix("\n")
            if not is_continued and (line.lstrip("\t") if start[1] else line) == end:
                return
            backslashes = len(line) - len(line.rstrip("\\"))
            is_continued = end == start[2] and backslashes % 2 == 1

    def _bracket(self, at: int, inside: str) -> None:
        """Take one character, or an opening of several."""
        character = self._script[at]
        if character == _CLOSERS[inside] and len(self._open) > 1:
            self._open.pop()
            if self._script.startswith("#", at + 1) and character == ")":
                self._give_up()  # A comment after a subshell, but not after `$(...)`.
            else:
                self._take(1, inside)
        elif found := _EXPANSION.match(self._script, at):
            self._open += _OPENS[found[0]]
            self._take(len(found[0]), inside, found[0] == "$(")
        else:
            if character == _NESTERS.get(inside):
                self._open.append(inside)
            self._take(1, inside, character in " \t\n;&|()<>")
