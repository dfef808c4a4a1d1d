"""Imports a package's public names on first use. Its `__init__.pyi` is the one list of them."""

from __future__ import annotations

import ast
import importlib
import sys
from collections.abc import Callable
from typing import Any

from runtime.syntax import parse_python


def lazy_exports(package: str) -> tuple[list[str], Callable[[str], Any], Callable[[], list[str]]]:
    """The package's `__all__`, `__getattr__` and `__dir__`."""
    module = sys.modules[package]
    with open(f"{module.__path__[0]}/__init__.pyi", "rb") as stub:
        tree = parse_python(stub.read())
    imports = [node for node in tree.body if isinstance(node, ast.ImportFrom)]
    homes = {alias.name: node.module for node in imports for alias in node.names}

    def load(name: str) -> Any:
        if name not in homes:
            message = f"module {package!r} has no attribute {name!r}"
            raise AttributeError(message, name=name, obj=module)
        home = importlib.import_module(f"{package}.{homes[name] or name}")
        value = vars(module)[name] = getattr(home, name) if homes[name] else home
        return value

    return list(homes), load, lambda: list(homes)
