"""Names classes for storage, and finds them again among those already loaded.

A stored name never has anything imported, but for the modules of our own answers.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from runtime.sdk.codec.form import CodecError

_KEPT_PER_NAME = 32

# Classes that their module does not hold under their name, such as those defined in a function,
# the latest last. They are kept alive, since a stored value may be all that is left of one.
_unlisted: dict[str, tuple[type, ...]] = {}

# Our own classes that a task could return or raise, by the module that format 1 stored for them.
# A migration cannot rewrite those names: the values may be in object storage.
_MOVED = {
    "runtime.lineage.views": "runtime.lineage.records",
    "runtime.operations.outline": "runtime.queries.outline",
    "runtime.operations.summaries": "runtime.queries.summaries",
    "runtime.operations.usage": "runtime.queries.usage",
    "runtime.operations.views": "runtime.queries.records",
    "runtime.sdk.child_process": "runtime.sdk.operators.child_process",
    "runtime.sdk.deadlines": "runtime.sdk.model.deadlines",
    "runtime.sdk.notifiers": "runtime.sdk.notify.senders",
}
_RENAMED = {"runtime.operations.outline:Graph": "runtime.queries.outline:DagOutline"}
_ANSWERS = "runtime.queries.", "runtime.lineage."  # A client loads each only when it is used.


def loaded(name: str) -> object:
    """What a loaded module holds under a stored name, or None."""
    module, _, path = _RENAMED.get(name, name).partition(":")
    if (home := _MOVED.get(module, module)).startswith(_ANSWERS):
        with suppress(ImportError):
            importlib.import_module(home)
    found = _listed(f"{module}:{path}")
    return _listed(f"{_MOVED[module]}:{path}") if found is None and module in _MOVED else found


def name_of(cls: type) -> str:
    name = f"{cls.__module__}:{cls.__qualname__}"
    if _listed(name) is not cls:
        _remember(name, cls)
    return name


def find(name: str, kind: str, fits: Callable[[type], bool]) -> Any:
    """The class with that name, if it is loaded and is the kind of class that was stored."""
    is_taken = False
    for cls in _candidates(name):
        if isinstance(cls, type) and fits(cls):
            return cls
        is_taken = is_taken or cls is not None
    dotted = name.replace(":", ".")
    if is_taken:
        raise CodecError(
            f"The stored value is {kind} {dotted}, but that name now means something else. "
            "Restore the class, or clear the task that stored the value."
        )
    raise CodecError(
        f"The stored value is {kind} {dotted}, and no such class is loaded here. "
        "Import or define it at the top of the DAG file, or of the program that reads it."
    )


def _remember(name: str, cls: type) -> None:
    known = _unlisted.get(name, ())
    if not known or known[-1] is not cls:
        _unlisted[name] = (*(other for other in known if other is not cls), cls)[-_KEPT_PER_NAME:]


def _listed(name: str) -> object:
    module, _, path = name.partition(":")
    found: object = sys.modules.get(module)
    for step in path.split("."):
        # Not getattr, since a module's `__getattr__` may import.
        found = getattr(found, "__dict__", {}).get(step)
    return found


def _candidates(name: str) -> Iterator[object]:
    yield loaded(name)
    yield from reversed(_unlisted.get(name, ()))
    # Another process stored it, and this one ran the same function that defines the class.
    module, _, path = name.partition(":")
    for cls in reversed(_every_class()):
        if cls.__qualname__ == path and getattr(cls, "__module__", None) == module:
            _remember(name, cls)
            yield cls


def _every_class() -> list[type]:
    classes: list[type] = [object]
    seen: set[int] = set()
    for cls in classes:
        children: list[type] = type.__subclasses__(cls)
        for child in children:
            if id(child) not in seen:
                seen.add(id(child))
                classes.append(child)
    return classes
