"""Hands a task's version to the Pythons that it starts through `multiprocessing` or joblib.

They have no hook for this, but they pickle `sys.path` for the child before anything else. So one
entry of it, which names no folder, brings the files along.
"""

from __future__ import annotations

import operator
import pkgutil
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from runtime.loading import modules, overlay
from runtime.loading.module_set import ModuleSet, running_set
from runtime.loading.stored_files import StoredFiles


class _Call:
    """Made when it is unpickled, and replaced by its result."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self._reduced = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced


class _Carrier(str):
    """A plain string to all but the pickle for a new process."""

    __slots__ = ()

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        from multiprocessing.context import get_spawning_popen

        if get_spawning_popen() is None or (owner := running_set()) is None:
            return str, (str(self),)
        files = owner.files
        read = {place: files.read[place] for place in overlay.read_by_caller(owner)}
        parts = files.modules.copy(), read, files.listings.copy(), [*files.absent], [*files.links]
        # The child may need our path to find this very package.
        its_path, ours = _Call(pkgutil.resolve_name, "sys:path"), list(map(str, sys.path))
        steps = [
            _Call(operator.setitem, its_path, slice(None), ours),
            _Call(_join, modules.folders_in_use(), files.root, parts),
        ]
        return operator.getitem, (steps, -1)


def add_to_path() -> None:
    if modules.VERSION_ENTRY not in sys.path:
        sys.path.insert(0, _Carrier(modules.VERSION_ENTRY))


def remove_from_path() -> None:
    with suppress(ValueError):
        sys.path.remove(modules.VERSION_ENTRY)


def _join(folders: list[str], root: str, parts: tuple[Any, ...]) -> str:
    """In the child. The result is the entry again, for its own children."""
    files = StoredFiles(root)
    files.add(*parts)
    modules.use_folders(folders)
    if files.needs_overlay:
        overlay.install()
    ModuleSet(files).enter()
    return _Carrier(modules.VERSION_ENTRY)
