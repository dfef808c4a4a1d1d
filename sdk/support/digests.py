"""A digest of a task's code that is the same in every process, and ignores line numbers."""

from __future__ import annotations

import functools
import hashlib
import inspect
from types import CodeType
from typing import Any


def digest(function_or_class: Any) -> str:
    """Empty for our own operators, whose code is no part of a DAG's version."""
    if isinstance(function_or_class, functools.partial):
        return digest(function_or_class.func)
    code = getattr(inspect.unwrap(function_or_class), "__code__", None)
    if isinstance(code, CodeType):
        return _of_code((code,))
    cls = function_or_class if isinstance(function_or_class, type) else type(function_or_class)
    classes = [base for base in cls.__mro__ if not base.__module__.startswith("runtime.")]
    methods = [m for base in classes for m in vars(base).values() if inspect.isfunction(m)]
    return _of_code(tuple(inspect.unwrap(method).__code__ for method in methods)) if methods else ""


@functools.lru_cache(maxsize=1024)
def _of_code(codes: tuple[CodeType, ...]) -> str:
    return hashlib.blake2b(_text(codes).encode(), digest_size=8).hexdigest()


def _text(constant: object) -> str:
    if isinstance(constant, CodeType):
        return _text((constant.co_code, constant.co_names, constant.co_consts))
    if isinstance(constant, tuple):
        return f"({','.join(map(_text, constant))})"
    if isinstance(constant, frozenset):  # Its order changes with the process's hash seed.
        return f"{{{','.join(sorted(map(_text, constant)))}}}"
    return ascii(constant)
