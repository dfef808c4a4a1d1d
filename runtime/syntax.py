"""Parses Python's text on any thread.

Some releases of Python 3.11 keep the depth of every parse in one counter. If a collection lets a
second parse in, the first raises `SystemError`. No lock of ours would hold off a library, or a
traceback that is being formatted, so the parse is repeated.
"""

from __future__ import annotations

import ast
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")

_TRIES = 20


def parse_python(text: str | bytes, file: str = "<unknown>") -> ast.Module:
    return _until_undisturbed(lambda: ast.parse(text, file))


def parse_literal(text: str) -> Any:
    return _until_undisturbed(lambda: ast.literal_eval(text))


def _until_undisturbed(parse: Callable[[], T]) -> T:
    for _ in range(_TRIES):
        with suppress(SystemError):
            return parse()
    return parse()
