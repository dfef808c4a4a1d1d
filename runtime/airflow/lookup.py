"""What one of Airflow's names gives: ours if we have it under any of its paths, else a stand-in."""

from __future__ import annotations

import builtins
import functools
import importlib
import json
from typing import Any

from runtime.airflow import index
from runtime.airflow.names import MODULES
from runtime.airflow.refused import Refused, RefusedDecorators, refused_class
from runtime.sdk.exceptions import AirflowException


def target_of(module: str, name: str) -> str | None:
    """`module:attribute` of what really does the name's work, here or in another package."""
    if target := MODULES.get(module, {}).get(name):
        return target
    if (entry := index.find(module, name)) is None:
        return None
    if entry.mark.startswith("<"):
        return entry.mark[1:] if ":" in entry.mark else f"{entry.mark[1:]}:{entry.name}"
    for other, names in MODULES.items():
        if entry.name in names and index.find(other, entry.name) == entry:
            return names[entry.name]
    return f"{entry.module}:{entry.name}" if entry.mark == ">" else None


def is_refused(module: str, name: str) -> bool:
    entry = None if target_of(module, name) else index.find(module, name)
    return entry is not None and not entry.mark.startswith(("!", "="))


def value_of(module: str, name: str) -> Any:
    """For a name that `names` or the index has."""
    if target := target_of(module, name):
        source, _, attribute = target.partition(":")
        if module.startswith("airflow.kubernetes.") and _provider_lacks(source, attribute):
            return Refused(f"{module}.{name}", module)  # Before 7.4 it took these from Airflow.
        if attribute == "*":
            return importlib.import_module(source)
        return getattr(__import__(source, fromlist=[attribute]), attribute)  # It may be a module.
    entry = index.find(module, name)
    assert entry is not None
    if entry.mark.startswith("="):
        return json.loads(entry.mark[1:])
    if entry.mark.startswith("!"):
        return _exception(entry)
    if not entry.mark:
        return refused_class(f"{module}.{name}", entry.path)
    return (RefusedDecorators if entry.mark == "@" else Refused)(f"{module}.{name}", entry.path)


def _provider_lacks(module: str, name: str) -> bool:
    try:
        return not hasattr(importlib.import_module(module), name)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        return True


@functools.cache
def _exception(entry: index.Entry) -> type:
    """It can be raised and caught. One class serves every path to it."""

    def base(name: str) -> Any:
        for module in (entry.module, "airflow.exceptions"):
            if name != entry.name and name in index.names_in(module):
                return value_of(module, name)
        return getattr(builtins, name, AirflowException)

    bases = tuple(dict.fromkeys(map(base, entry.mark.split("!")[1:])))
    return type(entry.name, bases, {"__module__": entry.module})
