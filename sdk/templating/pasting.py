"""Finds the trigger's shell syntax in a command that a function built.

Python's strings cannot be followed through the function, which may cut, join or recase them. So the
command is judged: syntax that the trigger's text has must be quoted, or written in the function.
"""

from __future__ import annotations

import inspect
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any

from runtime.sdk.templating.quoting import is_plain
from runtime.sdk.templating.shell_syntax import DOUBLE, SINGLE, shell_places
from runtime.sdk.templating.taint import trigger_texts

_SYNTAX = frozenset(';&|<>()$`\\"\n*?[{#~')
_WAYS_TO_THE_TRIGGER = frozenset({"params", "conf", "run_id"})
_QUOTED_QUOTE = "'\"'\"'"  # How `shlex.quote` writes an apostrophe.
_TWO_WORDS = re.compile(r"(?<!\S)(?=(\S+)[ \t]+(\S+))")
_APOSTROPHE = re.compile(r"\w'\w")
_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%(?:\(\w+\))?[sdr]")
_HELPERS_DEEP = 2
_NEIGHBOURS = 2


def pastes_trigger_text(
    command: str,
    function: Any,
    *,
    unsafe: Collection[str],
    arguments: Collection[str],
    context: Mapping[str, Any],
) -> bool:
    """`unsafe` are those of the function's `arguments` that hold the trigger's text."""
    if any(text and text in command.replace(shlex.quote(text), "") for text in unsafe):
        return True
    given = [text for text in trigger_texts(context) if not is_plain(text, "shell")]
    if not (given or unsafe):
        return False
    written = set(_written_in(inspect.unwrap(function), _HELPERS_DEEP))
    texts = {*unsafe, *(given if written & _WAYS_TO_THE_TRIGGER else ())}
    own = {
        _QUOTED_QUOTE,
        *(part for each in {*written, *arguments} - texts for part in _parts(each)),
    }
    places = shell_places(command.replace(_QUOTED_QUOTE, "_" * len(_QUOTED_QUOTE)))
    rest, folded = list(command), [text.casefold() for text in texts]
    for part in own:
        sharers = [text for text in folded if part.casefold() in text]
        for found in re.finditer(re.escape(part), command) if part in command else ():
            is_quoted = all(place == SINGLE for place in places[found.start() : found.end()])
            if not is_quoted and not any(_stands_as_in(text, found) for text in sharers):
                rest[found.start() : found.end()] = "\0" * len(part)
    return _has_syntax_of(texts, command, rest, places)


def _stands_as_in(text: str, found: re.Match[str]) -> bool:
    """Both the author and the trigger's text have it. What is beside it tells whose this one is."""
    command, (start, end) = found.string, found.span()
    size = end - start + _NEIGHBOURS
    sides = command[max(start - _NEIGHBOURS, 0) : end], command[start : end + _NEIGHBOURS]
    is_nearly_all = len(text) < size + _NEIGHBOURS
    return is_nearly_all or any(len(side) == size and side.casefold() in text for side in sides)


def _has_syntax_of(
    texts: Collection[str], command: str, rest: list[str], places: list[str]
) -> bool:
    """`rest` is the command, with NUL for each character that its author wrote."""
    syntax = _SYNTAX.intersection("".join(texts))
    if any(each in syntax and place != SINGLE for each, place in zip(rest, places, strict=True)):
        return True
    inside_words = {each for text in texts for each in _APOSTROPHE.findall(text.casefold())}
    for found in _APOSTROPHE.finditer("".join(rest)):
        if found[0].casefold() in inside_words and places[found.start() + 1] == SINGLE:
            return True
    # A space is syntax too, but a join makes as many. The words around one tell whose it is.
    pairs = {pair for text in texts for pair in _TWO_WORDS.findall(text.casefold())}
    ends = {(before[-1], after[0]) for before, after in pairs}
    for gap in re.finditer(r"(?<=[^\s\0])[ \t]+(?=[^\s\0])", "".join(rest)):
        around = command[gap.start() - 1].casefold(), command[gap.end()].casefold()
        if around in ends and places[gap.start()] not in (SINGLE, DOUBLE):
            left, right = command[: gap.start()].casefold(), command[gap.end() :].casefold()
            if any(left.endswith(before) and right.startswith(after) for before, after in pairs):
                return True
    return False


def _parts(text: str) -> Iterator[str]:
    """What is left of it in a command, also after `format`, `%` or `dedent`."""
    for part in (text, *_PLACEHOLDER.split(text)):
        yield from filter(None, (part, part.strip(), *map(str.lstrip, part.splitlines(True))))


def _written_in(value: Any, depth: int) -> Iterator[str]:
    """The strings and names of a function, and of the globals and functions that it uses."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, tuple | frozenset):
        for each in value:
            yield from _written_in(each, depth)
    elif isinstance(value, CodeType):
        yield from _written_in((*value.co_consts, *value.co_names, *value.co_varnames), depth)
        yield from value.co_cellvars
    elif isinstance(value, FunctionType) and depth >= 0:
        yield from (names := set(_written_in(value.__code__, depth)))
        used = [value.__globals__[name] for name in names & value.__globals__.keys()]
        for module in [each for each in used if isinstance(each, ModuleType)]:
            used += [vars(module)[name] for name in names & vars(module).keys()]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # It is not assigned yet.
                used.append(cell.cell_contents)
        yield from _written_in((*used, *(value.__defaults__ or ())), depth - 1)
