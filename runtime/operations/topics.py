"""The modules that hold the operations. Each is imported when one of its operations is first used.

A program uses few of them, and with their queries they would be a tenth of its start.
`topics.pyi` lists them.
"""

from __future__ import annotations

import importlib
from typing import Any


def __getattr__(name: str) -> _Topic:
    if name.startswith("_"):
        raise AttributeError(name)
    return _Topic(name)


class _Topic:
    """Stands for a module in the body of a class."""

    def __init__(self, name: str) -> None:
        self._module = f"{__package__}.{name}"

    def __getattr__(self, function: str) -> _Method:
        return _Method(self._module, function)


class _Method:
    """Puts the real function in its own place, when it is first looked up."""

    def __init__(self, module: str, function: str) -> None:
        self._module, self._function = module, function

    def __set_name__(self, owner: type, name: str) -> None:
        self._owner, self._name = owner, name

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        function = getattr(importlib.import_module(self._module), self._function)
        setattr(self._owner, self._name, function)
        return function.__get__(instance, owner)
