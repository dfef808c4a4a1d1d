"""Tells whether an import left a parser as it found it, so that others may share what it had.

A fork costs five times what a small file's import does. That counts when one edit outdates
hundreds of files, and only then is a parser used twice.
"""

from __future__ import annotations

import ast
import os
import sys
import threading

from runtime.loading.modules import RESERVED, host_path
from runtime.sdk import masking
from runtime.sdk.operators.child_process import RAW_ENVIRONMENT

_PATCHING_CALLS = frozenset({"setattr", "delattr", "patch", "vars", "exec", "eval"})


def may_patch(tree: ast.Module) -> bool:
    """Whether the text may change something that it imported, which no later look would show."""
    imported, changed = set[str](), set[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.alias):
            imported.add((node.asname or node.name).partition(".")[0])
        elif isinstance(node, ast.Name) and node.id in _PATCHING_CALLS:
            return True
        elif isinstance(node, ast.Attribute | ast.Subscript) and not isinstance(node.ctx, ast.Load):
            changed.update(name.id for name in ast.walk(node.value) if isinstance(name, ast.Name))
    return bool(changed & imported or (changed and "*" in imported))


class ParserState:
    """Owns a note of how the process stood before its first import."""

    def __init__(self) -> None:
        self._modules = set(sys.modules)
        self._path = sys.path.copy()
        self._rest = _rest()

    def restore(self) -> bool:
        """False if the import left a library, a thread, a secret or a setting behind."""
        sys.path[:] = self._path
        added = sys.modules.keys() - self._modules
        self._modules |= added
        return all(name.partition(".")[0] in RESERVED for name in added) and _rest() == self._rest


class Surroundings:
    """Owns a note of what libraries can read, and where they are found, before an import."""

    def __init__(self) -> None:
        self._environment = RAW_ENVIRONMENT.copy()
        self._directory, self._path = os.getcwd(), host_path()
        self._modules = len(sys.modules)

    def have_changed(self) -> bool:
        """Whether a library that was here beforehand might differ, had the file imported it."""
        try:
            if self._environment != RAW_ENVIRONMENT or os.getcwd() != self._directory:
                return True
            last = max(sys.path.index(entry) for entry in self._path)
            ahead = set(filter(os.path.isdir, sys.path[:last])) - set(self._path)
            hiding = {name.removesuffix(".py") for entry in ahead for name in os.listdir(entry)}
        except (OSError, TypeError, ValueError):
            return True
        hiding -= RESERVED
        return bool(hiding) and not hiding.isdisjoint(list(sys.modules)[: self._modules])


def _rest() -> object:
    finders = [each for each in sys.meta_path if not each.__module__.startswith("runtime.")]
    return (
        RAW_ENVIRONMENT.copy(),
        os.getcwd(),
        threading.active_count(),
        finders,
        len(masking.known),
    )
