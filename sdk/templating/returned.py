"""Decides whether a command that a function returned may be rendered.

The function may have put trigger text into it, duly quoted. If that text were then rendered, it
could close those quotes, or read variables and connections.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator, Mapping
from types import CodeType
from typing import Any

from runtime.sdk.templating import UnsafeTemplateError
from runtime.sdk.templating.environment import environment_for
from runtime.sdk.templating.taint import trigger_texts


def may_render(command: str, function: Any, context: Mapping[str, Any], dag: Any) -> bool:
    """False if all its template syntax is the trigger's. Raises if the two cannot be told apart."""
    environment = environment_for(dag)
    pairs = [
        (getattr(environment, f"{kind}_start_string"), getattr(environment, f"{kind}_end_string"))
        for kind in ("variable", "block", "comment")
    ]
    prefixes = filter(None, (environment.line_statement_prefix, environment.line_comment_prefix))
    pairs += [(prefix, "\n") for prefix in prefixes]
    marks = [mark for pair in pairs for mark in pair if mark != "\n"]
    halves = tuple(start[0] for start, _ in pairs)
    suspects = [
        text
        for text in trigger_texts(context)
        if text.endswith(halves) or any(mark in text for mark in marks)
    ]
    written = list(_constants(getattr(inspect.unwrap(function), "__code__", None)))
    if not suspects or command in written:
        return True

    tag = "|".join(rf"{re.escape(start)}.*?(?:{re.escape(end)}|\Z)" for start, end in pairs)
    tags = set(re.findall(tag, command, re.S))
    if all(_is_in(tag, written) and not _is_in(tag, suspects) for tag in tags):
        return True
    rest = command
    for text in sorted(suspects, key=len, reverse=True):
        rest = rest.replace(text.replace("'", "'\"'\"'"), "").replace(text, "")
    if any(mark in rest for mark in marks):
        raise UnsafeTemplateError(
            "The returned command is rendered as a template, and may hold template syntax that "
            'came with the trigger. Pass that text with env={"NAME": "{{ ... }}"}, or return a '
            "fixed template that reads it as {{ ... | quote }}."
        )
    return False


def _is_in(tag: str, texts: list[str]) -> bool:
    return any(tag.casefold() in text.casefold() for text in texts)


def _constants(code: CodeType | None) -> Iterator[str]:
    for constant in code.co_consts if code else ():
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, CodeType):
            yield from _constants(constant)
