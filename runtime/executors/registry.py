"""Finds an executor's class by built-in name, entry point or import path, and makes one."""

from __future__ import annotations

import inspect
import pkgutil
from collections.abc import Mapping
from typing import Any

import msgspec

from runtime.errors import InvalidInput, suggestion
from runtime.executors.base import Executor
from runtime.settings import Count, Seconds, Settings
from runtime.signatures import signature_of

ENTRY_POINT_GROUP = "runtime.executors"

BUILT_IN = {
    "loop": "runtime.executors.loop:LoopExecutor",
    "thread": "runtime.executors.thread:ThreadExecutor",
    "process": "runtime.executors.process:ProcessExecutor",
    "celery": "runtime.executors.celery:CeleryExecutor",
    "kubernetes": "runtime.executors.kubernetes:KubernetesExecutor",
}
EXTRAS = ("celery", "kubernetes")
NUMBERS = {
    "parallelism": Count,
    "max_checks": Count,
    "max_templates": Count,
    "idle_timeout": Seconds,
}


def create_executor(name: str, options: Mapping[str, Any], settings: Settings) -> Executor:
    """Make the executor called `name`. The option `class` gives an alias its kind."""
    arguments = dict(options)
    kind = arguments.pop("class", name)
    slots = {
        "loop": settings.loop_slots,
        "thread": settings.thread_slots,
        "process": settings.process_slots,
    }
    if isinstance(kind, str):
        if kind in slots:
            arguments.setdefault("parallelism", slots[kind])
        kind = _import(name, kind, settings)
    if not (isinstance(kind, type) and issubclass(kind, Executor)) or inspect.isabstract(kind):
        raise InvalidInput(
            f"The executor {name!r} is {kind!r}, which cannot run work. Name a subclass of "
            "runtime.executors.base.Executor that defines execute()."
        )
    _check_options(name, kind, arguments)
    return kind(**arguments)


def _import(name: str, kind: str, settings: Settings) -> object:
    path = BUILT_IN.get(kind) or _find_path(kind, settings)
    try:
        return pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        remedy = (
            f'Install what it needs with: pip install ".[{kind}]"'
            if kind in EXTRAS
            else "Check the path, and that its package is installed."
        )
        raise InvalidInput(
            f"The executor {name!r} cannot be imported from {path!r}: {error}. {remedy}"
        ) from error


def _find_path(kind: str, settings: Settings) -> str:
    from importlib.metadata import entry_points  # Slow, and the built-in names do not need it.

    installed = entry_points(group=ENTRY_POINT_GROUP)
    if kind in installed.names:
        return installed[kind].value
    if "." in kind or ":" in kind:
        return kind
    known = sorted({*BUILT_IN, *installed.names, *settings.executors} - {kind})
    remedy = suggestion(kind, known, f"Use {', '.join(known)} or a path such as 'module:Class'.")
    raise InvalidInput(f"There is no executor {kind!r}. {remedy}")


def _check_options(name: str, kind: type[Executor], arguments: dict[str, Any]) -> None:
    signature = signature_of(kind)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InvalidInput(
            f"The executor {name!r} has wrong options: {error}. "
            f"It takes: {', '.join(signature.parameters) or 'none'}."
        ) from None
    for option, expected in NUMBERS.items():
        try:
            msgspec.convert(arguments.get(option, 1), expected)
        except msgspec.ValidationError as error:
            raise InvalidInput(
                f"The executor {name!r} has {option}={arguments[option]!r}. {error}."
            ) from None
