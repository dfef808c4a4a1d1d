"""Small parts of Airflow's insides that providers use as they are imported or built."""

from __future__ import annotations

import functools
import importlib
import pkgutil
import secrets
import string
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import Any

WEB_COLORS = {"LIGHTBLUE": "#4d9de0", "LIGHTORANGE": "#FF9933"}
DEFAULT_QUEUE = "default"


class AirflowBaseView:
    """A plugin's page. Databricks makes one as it is imported, and nothing serves it."""


def get_attr_renderer() -> dict[str, Any]:
    """The languages that Airflow's pages can colour, of which providers choose one."""
    return {}


def get_random_string(length: int = 8, choices: str = string.ascii_letters + string.digits) -> str:
    return "".join(secrets.choice(choices) for _ in range(length))


def add_deprecated_classes(
    module_imports: Mapping[str, Mapping[str, str]], package: str, **wording: object
) -> None:
    """Keeps old paths working. Each module of the package lists its names and their new paths."""
    for name, moved in module_imports.items():
        path = package if name == package else f"{package}.{name}"
        module = sys.modules.setdefault(path, ModuleType(path))
        vars(module)["__getattr__"] = functools.partial(_moved, moved)


def _moved(moved: Mapping[str, str], name: str) -> Any:
    if name in moved:
        return pkgutil.resolve_name(moved[name])
    if "*" in moved and not name.startswith("__"):
        return getattr(importlib.import_module(moved["*"]), name)
    raise AttributeError(name)
