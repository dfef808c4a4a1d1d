"""Tells whether an import left a parser as it found it, so that the next file may use it too.

A fork costs five times what a small file's import does. That counts when one edit outdates
hundreds of files, and only then is a parser used twice.
"""

from __future__ import annotations

import ast
import os
import sys
import threading

from runtime.loading.modules import RESERVED
from runtime.sdk import masking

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


def _rest() -> object:
    finders = [each for each in sys.meta_path if not each.__module__.startswith("runtime.")]
    environment = vars(os.environ)["_data"].copy()  # Undecoded, which is ten times as fast.
    return environment, os.getcwd(), threading.active_count(), finders, len(masking.known)
