"""Answers `import airflow...` from the table of names, so that an installed Airflow never starts.

Provider packages other than the standard one are real code, found on `sys.path` as usual.
"""

from __future__ import annotations

import importlib
import os
import sys
import threading
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from runtime.airflow.names import MODULES
from runtime.airflow.providers import NAMESPACES, package_of
from runtime.airflow.unsupported import why_not
from runtime.errors import suggestion

_EXAMPLES = "airflow.example_dags"  # Their helper modules are ordinary code.
_KNOWN = NAMESPACES | {
    name.rsplit(".", up)[0] for name in (*MODULES, _EXAMPLES) for up in range(name.count(".") + 1)
}
_OF_THE_FOLDER = "airflow.settings"  # Its values are not kept, since a process may load several.

_lock = threading.RLock()
_users: set[object] = set()
_set_aside: dict[str, ModuleType] = {}  # The host's `airflow` while ours is installed, or ours.


class _Module(ModuleType):
    """Imports what stands behind a name only when the name is used."""

    def __getattr__(self, name: str) -> Any:
        qualified = f"{self.__name__}.{name}"
        names = MODULES.get(self.__name__, {})
        if name == "__all__":
            return list(names)
        if name in names:
            module, _, attribute = names[name].partition(":")
            value = importlib.import_module(module)
            value = getattr(value, attribute) if attribute != "*" else value
        elif qualified in _KNOWN:
            value = importlib.import_module(qualified)
        else:
            raise AttributeError(name if name.startswith("__") else _explain(qualified))
        if self.__name__ != _OF_THE_FOLDER:
            setattr(self, name, value)
        return value


def _explain(qualified: str) -> str:
    module, _, name = qualified.rpartition(".")
    below = [known.rpartition(".")[2] for known in _KNOWN if known.rpartition(".")[0] == module]
    remedy = suggestion(name, [*MODULES.get(module, ()), *below], "")
    unknown = f"{qualified} is not among the Airflow names that runtime provides. {remedy}"
    return why_not(qualified) or unknown.strip()


def why_missing(name: str) -> str | None:
    """What importing this module or name would say, if it is one of ours to answer for."""
    module, _, last = name.rpartition(".")
    is_known = (
        name in _KNOWN or last in MODULES.get(module, ()) or (last == "*" and module in _KNOWN)
    )
    if is_known or _is_real(name):
        return None
    return why_not(name) or _explain(name if module in _KNOWN else module)


def _is_real(name: str) -> bool:
    return package_of(name) is not None or name.startswith(f"{_EXAMPLES}.")


class _Finder:
    @classmethod
    def find_spec(
        cls, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] != "airflow":
            return None
        if name in _KNOWN:
            spec = ModuleSpec(name, cls, is_package=True)  # type: ignore[arg-type]
            if name in NAMESPACES or name == _EXAMPLES:
                spec.submodule_search_locations = installed_folders(name)
            return spec
        if _is_real(name):
            return PathFinder.find_spec(name, path, target)
        # `from airflow.x import name` comes here too. With no `name=`, Python keeps our message.
        raise ModuleNotFoundError(_explain(name))

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        return _Module(spec.name)

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        """There is nothing to run."""


def installed_folders(package: str) -> list[str]:
    folders = (os.path.join(entry, *package.split(".")) for entry in sys.path)
    return [folder for folder in folders if os.path.isdir(folder)]


def install() -> None:
    """From now on `airflow` means our classes in this process."""
    with _lock:
        if _Finder not in sys.meta_path:
            _swap_modules()
            sys.meta_path.insert(0, _Finder)


def install_for(user: object) -> None:
    """As `install`, until every such user has called `release`. An earlier `install` stays."""
    with _lock:
        if _users or _Finder not in sys.meta_path:
            _users.add(user)
        install()


def release(user: object) -> None:
    with _lock:
        if user in _users:
            _users.remove(user)
            if not _users:
                sys.meta_path.remove(_Finder)
                _swap_modules()


def _swap_modules() -> None:
    """Ours are kept too, since libraries that were imported meanwhile hold their classes."""
    names = [name for name in sys.modules.copy() if name.partition(".")[0] == "airflow"]
    present = {name: sys.modules.pop(name) for name in names}
    sys.modules.update(_set_aside)
    _set_aside.clear()
    _set_aside.update(present)
