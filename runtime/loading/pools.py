"""Keeps joblib from handing one version's worker processes to the tasks of another.

It has one pool for a whole process, whose workers keep the modules of the task that started them.
So it is made to forget that pool when another version asks. A pool ends when its last user does.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any
from weakref import WeakSet

from runtime.loading.module_set import running_set

_LOKY = "joblib.externals.loky.reusable_executor"


def install() -> None:
    if _Finder not in sys.meta_path:
        sys.meta_path.insert(0, _Finder)
        if loky := sys.modules.get(_LOKY):
            _keep_apart(loky)


def uninstall() -> None:
    if _Finder in sys.meta_path:
        sys.meta_path.remove(_Finder)


def _keep_apart(loky: Any) -> None:
    pool: Any = getattr(loky, "_ReusablePoolExecutor", None)
    original = getattr(getattr(pool, "get_reusable_executor", None), "__func__", None)
    if original is None or original.__module__ == __name__ or not hasattr(loky, "_executor_lock"):
        return
    served = WeakSet[object]([loky])  # The module stands for the host, which has no version.

    def get(cls: type, *args: Any, **kwargs: Any) -> Any:
        with loky._executor_lock:
            if (user := running_set() or loky) not in served:
                loky._executor = None
                served.clear()
                served.add(user)
            return original(cls, *args, **kwargs)

    pool.get_reusable_executor = classmethod(get)


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _keep_apart(module)


class _Finder:
    """Sees joblib arrive, as a task may import it and use it at once."""

    @staticmethod
    def find_spec(
        name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name == _LOKY else None
        if spec and type(spec.loader) is SourceFileLoader:
            spec.loader = _Loader(name, spec.loader.path)
        return spec
